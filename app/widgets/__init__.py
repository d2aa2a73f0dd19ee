"""What the views and the frame share: colours, small widgets, and the wording of figures."""
