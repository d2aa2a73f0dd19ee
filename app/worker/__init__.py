"""The process in which the engines run, and the tasks that it is given. Nothing here loads Qt."""
