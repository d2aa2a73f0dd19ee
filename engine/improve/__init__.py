"""Changes a model, and checks and saves the result."""
