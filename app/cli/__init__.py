"""The commands that print to the terminal, and the grammar of all of them."""
