"""Corpus readers, the image loader, subwords, masking and the toy corpus."""
