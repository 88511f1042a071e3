"""Image generators, frozen encoders and the feature store."""
