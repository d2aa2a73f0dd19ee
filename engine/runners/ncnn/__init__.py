"""Real ncnn as an engine. An agent runs it: in a child process here, or on the user's device."""
