"""The Transformer, its fusions, the pre-trained bridge, losses and beam search."""
