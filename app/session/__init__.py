"""The window without its widgets: what it shows, what it remembers, and the work that it asks for."""
