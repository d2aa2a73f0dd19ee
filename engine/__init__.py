"""Models, plans, engines and analyses. Nothing here imports Qt."""
