// What every shader starts with. The build defines one arithmetic (FP32, SHORTS, HALF or INTEGER), and whether
// blobs are read from images (READS_IMAGES) and written to them (WRITES_IMAGE).

#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_samplerless_texture_functions : require

#if defined(SHORTS) || defined(HALF)
#extension GL_EXT_shader_16bit_storage : require
#define HAS_16_BIT_STORAGE
#endif

// The type of sums of products and of elementwise arithmetic.
#if defined(HALF)
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define real float16_t
#define real4 f16vec4
#elif defined(INTEGER)
#define real int
#define real4 ivec4
#else
#define real float
#define real4 vec4
#endif

#define PASTE(a, b) a##_##b
#define JOIN(a, b) PASTE(a, b)

// The host finds constants by name. A CHOICE or a FLAG is always specialised. A PARAMETER is either specialised or,
// where compiling costs more than it gains, holds PUSHED plus the index of a push constant.
// Ids: a shader's own from 10, includes from 50, tensors from 100.
#define CHOICE(id, name) layout(constant_id = id) const int name = 1
#define FLAG(id, name) layout(constant_id = id) const bool name = false
#define PARAMETER(id, name) CHOICE(id, JOIN(name, slot)); int name = resolve(JOIN(name, slot))
#define FLOAT_PARAMETER(id, name) CHOICE(id, JOIN(name, slot)); float name = intBitsToFloat(resolve(JOIN(name, slot)))

const int PUSHED = 0x7FFFFFE0;
layout(push_constant) uniform Push { int values[32]; } push;

int resolve(int value) {
    if (value >= PUSHED) return push.values[value & 31];
    return value;
}

layout(local_size_x_id = 0) in;
const int THREADS = int(gl_WorkGroupSize.x);

// A long dispatch is issued in parts, each told its first workgroup.
int group_index() { return push.values[0] + int(gl_WorkGroupID.x); }
int local_index() { return int(gl_LocalInvocationID.x); }
int thread_index() { return group_index() * THREADS + local_index(); }

// For operands that are not negative: unsigned division is cheaper.
int quotient(int a, int b) { return int(uint(a) / uint(b)); }
int modulo(int a, int b) { return int(uint(a) % uint(b)); }
int divide_up(int a, int b) { return quotient(a + b - 1, b); }
bool within(int index, int extent) { return uint(index) < uint(extent); }

// An index that lies beyond an extent, reflected back into it or else moved to its edge.
int fold(int index, int extent, bool reflects) {
    if (!reflects) return clamp(index, 0, extent - 1);
    int period = max(2 * extent - 2, 1), phase = modulo(abs(index), period);
    return min(phase, period - phase);
}

const ivec4 LANES = ivec4(0, 1, 2, 3);
#define INFINITY uintBitsToFloat(0x7F800000u)
#define NOT_A_NUMBER uintBitsToFloat(0x7FC00000u)

// Small fp32 constants of a kernel, such as biases.
layout(binding = 5) readonly buffer TableQuads { vec4 at[]; } table_quads;
layout(binding = 5) readonly buffer TableValues { float at[]; } table_values;

#include "elements.glsl"
