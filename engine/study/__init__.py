"""Runs candidates on a dataset, beside a baseline."""
