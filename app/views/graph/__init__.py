"""The model as a drawing that can be panned, searched and coloured by a run."""
