"""Model files and input files, read and written."""
