"""The stages: prepare, imagine, extract, train, decode and score. Each does only what is missing."""
