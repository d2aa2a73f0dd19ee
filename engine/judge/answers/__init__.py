"""What outputs say about an input, with a module for each kind of answer."""
