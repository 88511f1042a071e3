"""A sweep's study, and Ray Tune."""
