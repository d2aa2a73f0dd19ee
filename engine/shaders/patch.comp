#version 450
// A convolution on cooperative matrices. A workgroup stages a patch of the input once for all the taps, and a
// subgroup loads each row of it once for all the taps above one another.
// A subgroup makes TILE_ROWS rows of MATRIX_COLUMNS cells, for TILE_CHANNELS matrices of channels.
// The threads form SLICES, which take turns along the input's channels, each in its own part of shared memory.

#include "cooperative.glsl"
#include "x_to_y.glsl"
#include "weights.glsl"
#include "window.glsl"
#include "epilogue.glsl"

// An input of one quad would fill little of a matrix. UNFOLDED, each staged cell has a row of the window's quads as
// its channels. The patch then has a window of width 1 and no stride across, whatever those of window.glsl are.
FLAG(19, UNFOLDED);
CHOICE(10, KERNEL_HEIGHT);
CHOICE(11, KERNEL_WIDTH);
CHOICE(22, STRIDE_DOWN);
CHOICE(23, STRIDE_ACROSS);
CHOICE(12, DOWN);   // subgroups along the channels
CHOICE(13, STRIPS); // and along the rows
CHOICE(14, TILE_CHANNELS);
CHOICE(15, TILE_ROWS);
CHOICE(16, SLICES);
CHOICE(17, SHARED_GRAINS);
FLAG(18, STAGES_WEIGHTS); // those of a large window are read where they lie
FLAG(20, UNEVEN); // whether the last step reaches past the input channels
PARAMETER(21, depth);
PARAMETER(24, channels);

const int SLICE_THREADS = THREADS / SLICES, SLICE_GRAINS = SHARED_GRAINS / SLICES;
const int BLOCK_DEPTH = MATRIX_GRAINS; // of input channels in one step
const int BLOCK_CHANNELS = DOWN * TILE_CHANNELS * MATRIX_CHANNELS, BLOCK_ROWS = STRIPS * TILE_ROWS;
const int PATCH_WIDTH = (MATRIX_COLUMNS + (KERNEL_WIDTH - 1) / STRIDE_ACROSS) * STRIDE_ACROSS;
const int CELLS = PATCH_WIDTH * ((BLOCK_ROWS - 1) * STRIDE_DOWN + KERNEL_HEIGHT);
const int TILE_HEIGHT = (TILE_ROWS - 1) * STRIDE_DOWN + KERNEL_HEIGHT; // the rows of the patch that a subgroup reads
const int CELL_LOADS = (CELLS + SLICE_THREADS - 1) / SLICE_THREADS;
// Shared memory has a row for each cell, then one for each channel. A grain of padding prevents bank conflicts.
const int CELL_ROW = BLOCK_DEPTH + 1, CHANNEL_GRAINS = KERNEL_HEIGHT * KERNEL_WIDTH * BLOCK_DEPTH;
const int WEIGHT_GRAINS = BLOCK_CHANNELS * CHANNEL_GRAINS;
const int WEIGHT_LOADS = STAGES_WEIGHTS ? (WEIGHT_GRAINS + SLICE_THREADS - 1) / SLICE_THREADS : 1;
const int SUM_ROW = TILE_CHANNELS * MATRIX_CHANNELS / SUMS_IN_GRAIN + 1;

shared grain staged[SHARED_GRAINS];
Sums sums[TILE_ROWS * TILE_CHANNELS];
grain next_x[CELL_LOADS * BLOCK_DEPTH], next_weights[WEIGHT_LOADS];
ivec2 cells[CELL_LOADS]; // of the input, which this thread stages

int own_channel() { return modulo(int(gl_SubgroupID), DOWN) * TILE_CHANNELS * MATRIX_CHANNELS; }
int own_row() { return modulo(quotient(int(gl_SubgroupID), DOWN), STRIPS) * TILE_ROWS; }
int own_slice() { return SLICES == 1 ? 0 : quotient(int(gl_SubgroupID), DOWN * STRIPS); }

// The slice for which this thread loads, and the number of one of its loads there.
int loading_slice() { return SLICES == 1 ? 0 : quotient(local_index(), SLICE_THREADS); }
int own_load(int load) { return local_index() - loading_slice() * SLICE_THREADS + load * SLICE_THREADS; }

// Columns that are a stride apart are staged side by side, since they make one matrix.
int staged_cell(ivec2 cell) {
    int column = modulo(cell.x, STRIDE_ACROSS) * (PATCH_WIDTH / STRIDE_ACROSS) + quotient(cell.x, STRIDE_ACROSS);
    return (cell.y * PATCH_WIDTH + column) * CELL_ROW;
}

vec4 fetch_tap(ivec2 cell, int across) {
    cell.x += across;
    vec4 values = x_load4(0, in_input(cell) ? input_position(cell) : 0);
    return across >= kernel_width ? vec4(0) : in_input(cell) ? values : vec4(pad_value);
}

grain fetch_x(ivec2 cell, int index) {
    if (UNFOLDED) return to_grain(fetch_tap(cell, 2 * index), fetch_tap(cell, 2 * index + 1));
    grain values = grain_of(pad_value);
    if (in_input(cell)) values = x_load_grain(index, input_position(cell));
    return values;
}

// The next step's operands wait in registers while this one's are multiplied.
void fetch(int step, int first_step) {
    int first_weight = (first_step + step) * WEIGHT_GRAINS;
    [[unroll]] for (int i = 0; i < CELL_LOADS; i++) {
        [[unroll]] for (int k = 0; k < BLOCK_DEPTH; k++) {
            int index = UNEVEN ? min(step * BLOCK_DEPTH + k, depth - 1) : step * BLOCK_DEPTH + k;
            next_x[i * BLOCK_DEPTH + k] = fetch_x(cells[i], index);
        }
    }
    [[unroll]] for (int i = 0; STAGES_WEIGHTS && i < WEIGHT_LOADS; i++)
        next_weights[i] = w_words4.at[first_weight + min(own_load(i), WEIGHT_GRAINS - 1)];
}

void stage(int step) {
    int start = loading_slice() * SLICE_GRAINS;
    [[unroll]] for (int i = 0; i < CELL_LOADS; i++) {
        int cell = own_load(i), first = start + staged_cell(cell_at(cell, PATCH_WIDTH));
        [[unroll]] for (int k = 0; k < BLOCK_DEPTH; k++) {
            bool exists = !UNEVEN || step * BLOCK_DEPTH + k < depth;
            if (cell < CELLS) staged[first + k] = exists ? next_x[i * BLOCK_DEPTH + k] : grain(0);
        }
    }
    [[unroll]] for (int i = 0; i < WEIGHT_LOADS; i++) {
        int index = own_load(i);
        if (STAGES_WEIGHTS && index < WEIGHT_GRAINS)
            staged[start + CELLS * CELL_ROW + index + quotient(index, CHANNEL_GRAINS)] = next_weights[i];
    }
}

void multiply_column(int across, int first_weight) {
    int start = own_slice() * SLICE_GRAINS;
    Values values[TILE_HEIGHT];
    [[unroll]] for (int j = 0; j < TILE_HEIGHT; j++) {
        int first = start + staged_cell(ivec2(across, own_row() * STRIDE_DOWN + j));
        coopMatLoad(values[j], staged, first, CELL_ROW, gl_CooperativeMatrixLayoutRowMajor);
    }
    [[unroll]] for (int down = 0; down < KERNEL_HEIGHT; down++) {
        [[unroll]] for (int i = 0; i < TILE_CHANNELS; i++) {
            int channel = own_channel() + i * MATRIX_CHANNELS, along = (down * KERNEL_WIDTH + across) * BLOCK_DEPTH;
            Weights weights;
            if (STAGES_WEIGHTS)
                coopMatLoad(weights, staged, start + CELLS * CELL_ROW + channel * (CHANNEL_GRAINS + 1) + along,
                            CHANNEL_GRAINS + 1, gl_CooperativeMatrixLayoutColumnMajor);
            else
                coopMatLoad(weights, w_words4.at, first_weight + along * BLOCK_CHANNELS + channel * MATRIX_GRAINS,
                            MATRIX_GRAINS, gl_CooperativeMatrixLayoutColumnMajor);
            [[unroll]] for (int j = 0; j < TILE_ROWS; j++)
                sums[j * TILE_CHANNELS + i] =
                    coopMatMulAdd(values[j * STRIDE_DOWN + down], weights, sums[j * TILE_CHANNELS + i]);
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

// The sums of each row pass through the subgroups' own parts of shared memory, from where the first slice finishes
// them.
const int LANE_COUNT = SLICE_THREADS / (DOWN * STRIPS), SUM_GRAINS = MATRIX_COLUMNS * SUM_ROW;
const int COLUMN_SHARES = TILE_CHANNELS * MATRIX_CHANNELS / 4 / SHARE_QUADS;
const int SHARES = (COLUMN_SHARES * MATRIX_COLUMNS + LANE_COUNT - 1) / LANE_COUNT;

void meet() {
    if (SLICES == 1) subgroupBarrier();
    else barrier();
}

real4 total(int column, int quad) {
    int first = int(gl_SubgroupID) * SUM_GRAINS + column * SUM_ROW;
    real4 sum = STAGED_QUAD(first, quad);
    [[unroll]] for (int slice = 1; slice < SLICES; slice++)
        sum += STAGED_QUAD(first + slice * DOWN * STRIPS * SUM_GRAINS, quad);
    return sum;
}

// At which quad and column of a row one of this thread's shares starts. False if it has none, or y ends before it.
bool own_share(int share, ivec2 row, int first_quad, out ivec2 at) {
    int together = min(max(NEIGHBOURS, 2) / SHARE_QUADS, COLUMN_SHARES);
    int index = share * LANE_COUNT + int(gl_SubgroupInvocationID), run = quotient(index, together);
    at = ivec2(quotient(run, MATRIX_COLUMNS) * together + modulo(index, together), modulo(run, MATRIX_COLUMNS));
    at.x *= SHARE_QUADS;
    bool exists = own_slice() == 0 && index < COLUMN_SHARES * MATRIX_COLUMNS;
    return exists && 4 * (first_quad + at.x) < channels && in_output(row + ivec2(at.y, 0));
}

// Stages one row's sums. They stay in registers only while every index into them is a constant, and a driver may
// refuse to unroll a loop as long as that of `finish_rows`.
void stage_sums(int row) {
    int first = int(gl_SubgroupID) * SUM_GRAINS;
    [[unroll]] for (int j = 0; j < TILE_ROWS; j++) {
        [[unroll]] for (int i = 0; i < TILE_CHANNELS; i++) {
            if (j == row)
                coopMatStore(sums[j * TILE_CHANNELS + i], staged, first + i * MATRIX_CHANNELS / SUMS_IN_GRAIN, SUM_ROW,
                             gl_CooperativeMatrixLayoutRowMajor);
        }
    }
}

void finish_rows(ivec2 corner, int first_quad) {
    [[dont_unroll]] for (int j = 0; j < TILE_ROWS; j++) {
        ivec2 row = corner + ivec2(0, j), at;
        Addends addends[SHARES];
        [[unroll]] for (int i = 0; i < SHARES; i++) {
            if (own_share(i, row, first_quad, at))
                addends[i] = load_addends(first_quad + at.x, output_position(row) + at.y);
        }
        if (j > 0) meet();
        stage_sums(j);
        meet();
        [[unroll]] for (int i = 0; i < SHARES; i++) {
            if (own_share(i, row, first_quad, at))
                finish_share(first_quad + at.x, output_position(row) + at.y, total(at.y, at.x),
                             total(at.y, at.x + SHARE_QUADS - 1), addends[i]);
        }
    }
}

void main() {
    int channel_blocks = divide_up(channels, BLOCK_CHANNELS), block = modulo(group_index(), channel_blocks);
    ivec2 corner = cell_at(quotient(group_index(), channel_blocks), divide_up(y_width, MATRIX_COLUMNS));
    corner *= ivec2(MATRIX_COLUMNS, BLOCK_ROWS);
    [[unroll]] for (int i = 0; i < CELL_LOADS; i++) {
        int index = own_load(i);
        cells[i] = window_origin(corner) + cell_at(index, PATCH_WIDTH) * ivec2(UNFOLDED ? stride_across : 1, 1);
        if (index >= CELLS) cells[i].y = -1;
    }
    [[unroll]] for (int i = 0; i < TILE_ROWS * TILE_CHANNELS; i++) sums[i] = Sums(0);

    int steps = divide_up(depth, BLOCK_DEPTH * SLICES) * SLICES, first_step = block * steps;
    fetch(loading_slice(), first_step);
    [[dont_unroll]] for (int step = 0; step < steps; step += SLICES) {
        stage(step + loading_slice());
        barrier();
        if (step + SLICES < steps) fetch(step + SLICES + loading_slice(), first_step);
        multiply((first_step + step + own_slice()) * WEIGHT_GRAINS);
        barrier();
    }
    finish_rows(corner + ivec2(0, own_row()), (block * BLOCK_CHANNELS + own_channel()) >> 2);
}
