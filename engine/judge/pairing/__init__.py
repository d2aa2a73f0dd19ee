"""Finds the tensors of another file that stand for a model's blobs."""
