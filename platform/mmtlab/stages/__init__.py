"""The pipeline: Ray Data, Ray Train and Ray Tune around plain functions."""
