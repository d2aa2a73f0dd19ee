"""Times, differences and ranges, taken from any runner."""
