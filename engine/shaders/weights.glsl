// Weights, or what an earlier dispatch left in the workspace.

#define TENSOR w
#define BINDING 3
#define ALWAYS_BUFFER
#include "tensor.glsl"
