"""The panes of the window. They share the state and never import each other."""
