"""Android phones: the user's adb reaches them, and a small C agent runs the user's libncnn.so there."""
