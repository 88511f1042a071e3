"""Comparisons, significance, tables, plots and HTML."""
