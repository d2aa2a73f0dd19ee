"""A small C library between ncnn and Vulkan, and the code that turns its events into each layer's GPU time."""
