"""Pairs a model's blobs with their twins: the tensors that hold the same values in another file, the original."""
