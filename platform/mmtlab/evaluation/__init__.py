"""Metrics, probes and diagnostics."""
