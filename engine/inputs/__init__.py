"""What a model is fed: images, arrays, sets of them, and made-up values."""
