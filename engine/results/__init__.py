"""What was measured, as immutable data, and its files."""
