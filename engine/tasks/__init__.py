"""What a user asks of a model. The window, the command line and the API all call these."""
