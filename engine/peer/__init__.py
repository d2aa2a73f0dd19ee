"""Real ncnn as an engine, through the optional `ncnn` package."""
