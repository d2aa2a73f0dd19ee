// Takes the place of common.glsl in a shader on cooperative matrices.
// Shared memory holds plain words, in grains: first eight fp16 or int8 operands each, then the sums.

#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#pragma use_vulkan_memory_model

#include "common.glsl"

#define COOPERATIVE
const int GRAIN = 8;

#ifdef INTEGER
#define operand int8_t
#define grain uvec2
#define GRAIN_VIEW words2
grain to_grain(vec4 lower, vec4 upper) { return grain(encode(INT8, lower).x, encode(INT8, upper).x); }
#else
#define operand float16_t
#define grain uvec4
#define GRAIN_VIEW words4
grain to_grain(vec4 lower, vec4 upper) { return grain(encode(FLOAT16, lower).xy, encode(FLOAT16, upper).xy); }
real4 quad_of_halves(uvec2 words) { return real4(f16vec4(unpackFloat2x16(words.x), unpackFloat2x16(words.y))); }
#endif
grain grain_of(float value) { return to_grain(vec4(value), vec4(value)); }

CHOICE(30, MATRIX_COLUMNS);
CHOICE(31, MATRIX_CHANNELS);
CHOICE(32, MATRIX_DEPTH);
const int MATRIX_GRAINS = MATRIX_DEPTH / GRAIN;

#define Values coopmat<operand, gl_ScopeSubgroup, MATRIX_COLUMNS, MATRIX_DEPTH, gl_MatrixUseA>
#define Weights coopmat<operand, gl_ScopeSubgroup, MATRIX_DEPTH, MATRIX_CHANNELS, gl_MatrixUseB>
#define Sums coopmat<real, gl_ScopeSubgroup, MATRIX_COLUMNS, MATRIX_CHANNELS, gl_MatrixUseAccumulator>

// A quad of the sums that start at `staged[first]`.
#if defined(INTEGER)
const int SUMS_IN_GRAIN = 2;
#define STAGED_QUAD(first, quad) ivec4(staged[(first) + 2 * (quad)], staged[(first) + 2 * (quad) + 1])
#elif defined(HALF)
const int SUMS_IN_GRAIN = 8;
real4 quad_of_grain(grain halves, int quad) { return quad_of_halves((quad & 1) == 0 ? halves.xy : halves.zw); }
#define STAGED_QUAD(first, quad) quad_of_grain(staged[(first) + ((quad) >> 1)], quad)
#else
const int SUMS_IN_GRAIN = 4;
#define STAGED_QUAD(first, quad) uintBitsToFloat(staged[(first) + (quad)])
#endif
