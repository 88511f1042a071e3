"""Batching, the step, the loop and checkpoints."""
