#version 450
// A matrix product on cooperative matrices: a subgroup makes TILE_COLUMNS × TILE_CHANNELS of them.
// Shared memory holds plain words: first the fp16 or int8 operands, then the sums.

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
#endif
grain grain_of(float value) { return to_grain(vec4(value), vec4(value)); }

#include "product.glsl"

CHOICE(30, MATRIX_COLUMNS);
CHOICE(31, MATRIX_CHANNELS);
CHOICE(32, MATRIX_DEPTH);

#define Values coopmat<operand, gl_ScopeSubgroup, MATRIX_COLUMNS, MATRIX_DEPTH, gl_MatrixUseA>
#define Weights coopmat<operand, gl_ScopeSubgroup, MATRIX_DEPTH, MATRIX_CHANNELS, gl_MatrixUseB>
#define Sums coopmat<real, gl_ScopeSubgroup, MATRIX_COLUMNS, MATRIX_CHANNELS, gl_MatrixUseAccumulator>

const int ACROSS = BLOCK_COLUMNS / (TILE_COLUMNS * MATRIX_COLUMNS);
const int DOWN = BLOCK_CHANNELS / (TILE_CHANNELS * MATRIX_CHANNELS);
const int MATRIX_GRAINS = MATRIX_DEPTH / GRAIN;
Sums sums[TILE_CHANNELS * TILE_COLUMNS];

int own_slice() { return quotient(int(gl_SubgroupID), ACROSS * DOWN); }
int own_column(int j) { return (modulo(int(gl_SubgroupID), ACROSS) * TILE_COLUMNS + j) * MATRIX_COLUMNS; }
int own_row() { return modulo(quotient(int(gl_SubgroupID), ACROSS), DOWN); }
int own_channel(int i) { return (own_row() * TILE_CHANNELS + i) * MATRIX_CHANNELS; }

void multiply_staged() {
    [[unroll]] for (int turn = 0; turn < BLOCK_DEPTH / (SLICES * MATRIX_GRAINS); turn++) {
        int k = (turn * SLICES + own_slice()) * MATRIX_GRAINS;
        Values values[TILE_COLUMNS];
        [[unroll]] for (int j = 0; j < TILE_COLUMNS; j++)
            coopMatLoad(values[j], staged, staged_x(own_column(j), k), STAGED_ROW, gl_CooperativeMatrixLayoutRowMajor);
        [[unroll]] for (int i = 0; i < TILE_CHANNELS; i++) {
            Weights weights;
            coopMatLoad(weights, staged, staged_weights(own_channel(i), k), STAGED_ROW,
                        gl_CooperativeMatrixLayoutColumnMajor);
            [[unroll]] for (int j = 0; j < TILE_COLUMNS; j++)
                sums[i * TILE_COLUMNS + j] = coopMatMulAdd(values[j], weights, sums[i * TILE_COLUMNS + j]);
        }
    }
}

#if defined(INTEGER)
const int SUMS_IN_GRAIN = 2;
#elif defined(HALF)
const int SUMS_IN_GRAIN = 8;
#else
const int SUMS_IN_GRAIN = 4;
#endif
const int SUM_ROW = BLOCK_CHANNELS / SUMS_IN_GRAIN + ROW_PADDING;

int sum_index(int slice, int column, int channel) {
    return (slice * BLOCK_COLUMNS + column) * SUM_ROW + quotient(channel, SUMS_IN_GRAIN);
}

real4 staged_sum(int slice, int column, int quad) {
    int index = sum_index(slice, column, 4 * quad);
#if defined(INTEGER)
    return ivec4(staged[index], staged[index + 1]);
#elif defined(HALF)
    uvec2 words = (quad & 1) == 0 ? staged[index].xy : staged[index].zw;
    return f16vec4(unpackFloat2x16(words.x), unpackFloat2x16(words.y));
#else
    return uintBitsToFloat(staged[index]);
#endif
}

void main() {
    locate_block();
    load_addends(0);
    [[unroll]] for (int i = 0; i < TILE_CHANNELS * TILE_COLUMNS; i++) sums[i] = Sums(0);
    multiply_block_by_block();
    [[unroll]] for (int i = 0; i < TILE_CHANNELS; i++)
        [[unroll]] for (int j = 0; j < TILE_COLUMNS; j++)
            coopMatStore(sums[i * TILE_COLUMNS + j], staged, sum_index(own_slice(), own_column(j), own_channel(i)),
                         SUM_ROW, gl_CooperativeMatrixLayoutRowMajor);
    finish_staged_sums();
}
