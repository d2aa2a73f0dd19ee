"""The table of layers and steps."""
