"""Everything about the selected layer."""
