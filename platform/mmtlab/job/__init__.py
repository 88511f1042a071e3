"""Typed settings, method presets and overrides."""
