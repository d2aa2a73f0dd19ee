"""Turns outputs into errors and metrics, and those into verdicts."""
