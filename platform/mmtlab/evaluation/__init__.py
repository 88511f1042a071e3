"""Metrics, probes, significance and reports."""
