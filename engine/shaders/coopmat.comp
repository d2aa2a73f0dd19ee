#version 450
// A matrix product on cooperative matrices: a subgroup makes TILE_COLUMNS × TILE_CHANNELS of them.

#include "cooperative.glsl"
#include "product.glsl"

const int ACROSS = BLOCK_COLUMNS / (TILE_COLUMNS * MATRIX_COLUMNS);
const int DOWN = BLOCK_CHANNELS / (TILE_CHANNELS * MATRIX_CHANNELS);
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

const int SUM_ROW = BLOCK_CHANNELS / SUMS_IN_GRAIN + ROW_PADDING;

int sum_index(int slice, int column, int channel) {
    return (slice * BLOCK_COLUMNS + column) * SUM_ROW + quotient(channel, SUMS_IN_GRAIN);
}

real4 staged_sum(int slice, int column, int quad) { return STAGED_QUAD(sum_index(slice, column, 0), quad); }

void main() {
    locate_block();
    load_round(0);
    [[unroll]] for (int i = 0; i < TILE_CHANNELS * TILE_COLUMNS; i++) sums[i] = Sums(0);
    multiply_block_by_block();
    [[unroll]] for (int i = 0; i < TILE_CHANNELS; i++)
        [[unroll]] for (int j = 0; j < TILE_COLUMNS; j++)
            coopMatStore(sums[i * TILE_COLUMNS + j], staged, sum_index(own_slice(), own_column(j), own_channel(i)),
                         SUM_ROW, gl_CooperativeMatrixLayoutRowMajor);
    finish_staged_sums();
}
