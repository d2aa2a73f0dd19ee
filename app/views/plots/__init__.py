"""The views that are drawn with pyqtgraph, which is slow to import: import them when they are first shown."""
