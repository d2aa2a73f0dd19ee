"""Runs and blobs in the forms that other programs open."""
