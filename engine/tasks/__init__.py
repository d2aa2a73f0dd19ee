"""One task for each thing that a user can ask of a model. The window, the command line and the API share them."""
