"""The engines, and a model made ready on one of them."""
