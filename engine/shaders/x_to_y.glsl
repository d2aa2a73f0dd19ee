// The two tensors that nearly every shader has.

#define TENSOR y
#define BINDING 0
#include "tensor.glsl"

#define TENSOR x
#define BINDING 1
#include "tensor.glsl"
