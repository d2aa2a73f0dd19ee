"""A model's graph, and what follows from it without a run."""
