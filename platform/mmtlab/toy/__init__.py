"""The demo's corpus and its tiny CLIP."""
