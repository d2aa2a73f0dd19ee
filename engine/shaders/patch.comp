#version 450
// A convolution of stride 1 on cooperative matrices. A workgroup stages a patch of the input once for all the taps,
// and a subgroup loads each row of it once for all the taps above one another.
// A subgroup makes TILE_ROWS rows of MATRIX_COLUMNS cells, for TILE_CHANNELS matrices of channels.

#include "cooperative.glsl"
#include "x_to_y.glsl"
#include "weights.glsl"
#include "window.glsl"
#include "epilogue.glsl"

CHOICE(10, KERNEL_HEIGHT);
CHOICE(11, KERNEL_WIDTH);
CHOICE(12, DOWN);   // subgroups along the channels
CHOICE(13, STRIPS); // and along the rows
CHOICE(14, TILE_CHANNELS);
CHOICE(15, TILE_ROWS);
CHOICE(17, SHARED_GRAINS);
FLAG(18, STAGES_WEIGHTS); // those of a large window are read where they lie
FLAG(20, UNEVEN); // whether the last step reaches past the input channels
PARAMETER(21, depth);

const int BLOCK_DEPTH = MATRIX_GRAINS; // of input channels in one step
const int BLOCK_CHANNELS = DOWN * TILE_CHANNELS * MATRIX_CHANNELS, BLOCK_ROWS = STRIPS * TILE_ROWS;
const int PATCH_WIDTH = MATRIX_COLUMNS + KERNEL_WIDTH - 1, CELLS = PATCH_WIDTH * (BLOCK_ROWS + KERNEL_HEIGHT - 1);
const int CELL_LOADS = (CELLS + THREADS - 1) / THREADS;
// Shared memory has a row for each cell, then one for each channel. A grain of padding prevents bank conflicts.
const int CELL_ROW = BLOCK_DEPTH + 1, CHANNEL_GRAINS = KERNEL_HEIGHT * KERNEL_WIDTH * BLOCK_DEPTH;
const int WEIGHT_GRAINS = BLOCK_CHANNELS * CHANNEL_GRAINS;
const int WEIGHT_LOADS = STAGES_WEIGHTS ? (WEIGHT_GRAINS + THREADS - 1) / THREADS : 1;
const int SUM_ROW = TILE_CHANNELS * MATRIX_CHANNELS / SUMS_IN_GRAIN + 1;

shared grain staged[SHARED_GRAINS];
Sums sums[TILE_ROWS * TILE_CHANNELS];
grain next_x[CELL_LOADS * BLOCK_DEPTH], next_weights[WEIGHT_LOADS];
int positions[CELL_LOADS]; // of this thread's cells in the input; negative outside it

int own_channel() { return modulo(int(gl_SubgroupID), DOWN) * TILE_CHANNELS * MATRIX_CHANNELS; }
int own_row() { return quotient(int(gl_SubgroupID), DOWN) * TILE_ROWS; }

// The next step's operands wait in registers while this one's are multiplied.
void fetch(int step, int first_weight) {
    [[unroll]] for (int i = 0; i < CELL_LOADS; i++) {
        [[unroll]] for (int k = 0; k < BLOCK_DEPTH; k++) {
            int index = UNEVEN ? min(step * BLOCK_DEPTH + k, depth - 1) : step * BLOCK_DEPTH + k;
            next_x[i * BLOCK_DEPTH + k] = grain_of(pad_value);
            if (positions[i] >= 0) next_x[i * BLOCK_DEPTH + k] = x_load_grain(index, positions[i]);
        }
    }
    [[unroll]] for (int i = 0; STAGES_WEIGHTS && i < WEIGHT_LOADS; i++)
        next_weights[i] = w_words4.at[first_weight + min(local_index() + i * THREADS, WEIGHT_GRAINS - 1)];
}

void stage(int step) {
    [[unroll]] for (int i = 0; i < CELL_LOADS; i++) {
        int cell = local_index() + i * THREADS;
        [[unroll]] for (int k = 0; k < BLOCK_DEPTH; k++) {
            bool exists = !UNEVEN || step * BLOCK_DEPTH + k < depth;
            if (cell < CELLS) staged[cell * CELL_ROW + k] = exists ? next_x[i * BLOCK_DEPTH + k] : grain(0);
        }
    }
    [[unroll]] for (int i = 0; i < WEIGHT_LOADS; i++) {
        int index = local_index() + i * THREADS;
        if (STAGES_WEIGHTS && index < WEIGHT_GRAINS)
            staged[CELLS * CELL_ROW + index + quotient(index, CHANNEL_GRAINS)] = next_weights[i];
    }
}

void multiply_column(int across, int first_weight) {
    Values values[TILE_ROWS + KERNEL_HEIGHT - 1];
    [[unroll]] for (int j = 0; j < TILE_ROWS + KERNEL_HEIGHT - 1; j++) {
        int cell = (own_row() + j) * PATCH_WIDTH + across;
        coopMatLoad(values[j], staged, cell * CELL_ROW, CELL_ROW, gl_CooperativeMatrixLayoutRowMajor);
    }
    [[unroll]] for (int down = 0; down < KERNEL_HEIGHT; down++) {
        [[unroll]] for (int i = 0; i < TILE_CHANNELS; i++) {
            int channel = own_channel() + i * MATRIX_CHANNELS, along = (down * KERNEL_WIDTH + across) * BLOCK_DEPTH;
            Weights weights;
            if (STAGES_WEIGHTS)
                coopMatLoad(weights, staged, CELLS * CELL_ROW + channel * (CHANNEL_GRAINS + 1) + along,
                            CHANNEL_GRAINS + 1, gl_CooperativeMatrixLayoutColumnMajor);
            else
                coopMatLoad(weights, w_words4.at, first_weight + along * BLOCK_CHANNELS + channel * MATRIX_GRAINS,
                            MATRIX_GRAINS, gl_CooperativeMatrixLayoutColumnMajor);
            [[unroll]] for (int j = 0; j < TILE_ROWS; j++)
                sums[j * TILE_CHANNELS + i] = coopMatMulAdd(values[j + down], weights, sums[j * TILE_CHANNELS + i]);
        }
    }
}

void multiply(int first_weight) {
    if (KERNEL_WIDTH <= 3) {
        [[unroll]] for (int across = 0; across < KERNEL_WIDTH; across++) multiply_column(across, first_weight);
    } else {
        [[dont_unroll]] for (int across = 0; across < KERNEL_WIDTH; across++) multiply_column(across, first_weight);
    }
}

// Each row passes through the subgroup's own part of shared memory, from where its threads store pairs of quads.
void finish_rows(ivec2 corner, int first_quad) {
    const int LANE_COUNT = THREADS / (DOWN * STRIPS), QUADS = TILE_CHANNELS * MATRIX_CHANNELS / 4 * MATRIX_COLUMNS;
    int first = int(gl_SubgroupID) * MATRIX_COLUMNS * SUM_ROW;
    [[unroll]] for (int j = 0; j < TILE_ROWS; j++) {
        subgroupBarrier();
        [[unroll]] for (int i = 0; i < TILE_CHANNELS; i++)
            coopMatStore(sums[j * TILE_CHANNELS + i], staged, first + i * MATRIX_CHANNELS / SUMS_IN_GRAIN, SUM_ROW,
                         gl_CooperativeMatrixLayoutRowMajor);
        subgroupBarrier();
        [[unroll]] for (int start = 0; start < QUADS; start += LANE_COUNT) {
            int index = start + int(gl_SubgroupInvocationID), column = modulo(index >> 1, MATRIX_COLUMNS);
            int own = quotient(index >> 1, MATRIX_COLUMNS) * 2 + (index & 1), quad = first_quad + own;
            ivec2 cell = corner + ivec2(column, j);
            if (index < QUADS && quad < y_quads() && in_output(cell)) {
                int position = output_position(cell);
                real4 sum = STAGED_QUAD(first + column * SUM_ROW, own);
                finish(quad, position, sum, load_bias(quad), load_residual(quad, position));
            }
        }
    }
}

void main() {
    int channel_blocks = divide_up(y_outer, BLOCK_CHANNELS), block = modulo(group_index(), channel_blocks);
    ivec2 corner = cell_at(quotient(group_index(), channel_blocks), divide_up(y_width, MATRIX_COLUMNS));
    corner *= ivec2(MATRIX_COLUMNS, BLOCK_ROWS);
    [[unroll]] for (int i = 0; i < CELL_LOADS; i++) {
        int index = local_index() + i * THREADS;
        ivec2 cell = window_origin(corner) + cell_at(index, PATCH_WIDTH);
        positions[i] = index < CELLS && in_input(cell) ? input_position(cell) : -1;
    }
    [[unroll]] for (int i = 0; i < TILE_ROWS * TILE_CHANNELS; i++) sums[i] = Sums(0);

    int steps = divide_up(depth, BLOCK_DEPTH), first_weight = block * steps * WEIGHT_GRAINS;
    fetch(0, first_weight);
    [[dont_unroll]] for (int step = 0; step < steps; step++, first_weight += WEIGHT_GRAINS) {
        stage(step);
        barrier();
        if (step + 1 < steps) fetch(step + 1, first_weight + WEIGHT_GRAINS);
        multiply(first_weight);
        barrier();
    }
    finish_rows(corner + ivec2(0, own_row()), (block * BLOCK_CHANNELS + own_channel()) >> 2);
}
