"""The values of a layer's blobs and weights."""
