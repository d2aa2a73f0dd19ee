// What the two matrix products share: sum[channel, column] = Σ weight[channel, k] · x[column, k].
// A column is an output cell of a convolution, or a row of a matrix. k counts grains of GRAIN values.
// A workgroup makes a block of sums, whose sides are powers of two and no longer than it has threads.
// Its threads form SLICES, which take turns along k and are added at the end.

#include "x_to_y.glsl"
#include "weights.glsl"
#include "window.glsl"
#include "epilogue.glsl"
#if defined(COOPERATIVE) && !defined(INTEGER)
#define MAY_FILTER
#include "filter.glsl"
#endif

// x is [channels, h, w], or as ROWS [columns, k]. FILTERED, it passes through a depthwise convolution first.
const int WINDOWS = 0, POINTWISE = 1, ROWS = 2, FILTERED = 3;
// The weights are w [k, channels], or the blob z: as rows [channels, k], or as columns [k, channels].
const int CONSTANT = 0, Z_ROWS = 1, Z_COLUMNS = 2;

CHOICE(10, X_FORM);
CHOICE(11, WEIGHT_FORM);
CHOICE(12, BLOCK_CHANNELS);
CHOICE(13, BLOCK_COLUMNS);
CHOICE(14, BLOCK_DEPTH);
CHOICE(15, TILE_CHANNELS); // of one thread in quads, or of one subgroup in matrices
CHOICE(16, TILE_COLUMNS);
CHOICE(17, SLICES);
CHOICE(18, SHARED_GRAINS);
CHOICE(19, ROW_PADDING);   // in grains, against bank conflicts
FLAG(20, SPLIT);           // whether workgroups share k, each writing its own partial sums
FLAG(21, UNEVEN);          // whether blocks reach past the end of k
FLAG(40, LOADS_SHARE_TAP);
PARAMETER(22, channels);   // of one batch
PARAMETER(23, columns);
PARAMETER(24, depth);
PARAMETER(25, steps);      // blocks along k, for one workgroup
PARAMETER(26, tap_depth);  // grains for each tap of a window
PARAMETER(27, row_depth);  // k in values, for rows
PARAMETER(28, x_repeats);  // how many batches share one of x
PARAMETER(29, z_repeats);

shared grain staged[SHARED_GRAINS];

int part, batch, first_channel, first_column, first_k;

void locate_block() {
    int column_blocks = divide_up(columns, BLOCK_COLUMNS), channel_blocks = divide_up(channels, BLOCK_CHANNELS);
    int rest = quotient(group_index(), column_blocks);
    first_column = modulo(group_index(), column_blocks) * BLOCK_COLUMNS;
    first_channel = modulo(rest, channel_blocks) * BLOCK_CHANNELS;
    part = quotient(rest, channel_blocks);
    batch = SPLIT ? 0 : part;
    first_k = SPLIT ? part * steps * BLOCK_DEPTH : 0;
}

// Columns and channels past the end repeat the last one, and their sums are dropped.
ivec2 origin_of(int column_in_block) {
    int column = min(first_column + column_in_block, columns - 1);
    if (X_FORM == WINDOWS || X_FORM == FILTERED) return window_origin(cell_at(column, y_width));
    if (X_FORM == ROWS) return ivec2((quotient(batch, x_repeats) * columns + column) * row_depth);
    return ivec2(column);
}

// A thread's loads follow each other along k. Where they lie in one tap, they share the work of finding it.
// A cell outside the input reads another, to be replaced by `bordered`: then nothing has to wait for the load here.
grain fetch_x(ivec2 origin, int first, int load, out bool inside) {
    int k = first + load;
    inside = true;
    grain values = grain(0);
    if (!UNEVEN || k < depth) {
        if (X_FORM == ROWS) {
            values = x_load_grain_run(origin.x + k * GRAIN, 1, row_depth - k * GRAIN);
#ifdef MAY_FILTER
        } else if (X_FORM == FILTERED) {
            values = filtered(origin, k);
#endif
        } else {
            int within_tap = k, position = origin.x;
            if (X_FORM == WINDOWS) {
                ivec2 cell = origin + tap_offset(quotient(LOADS_SHARE_TAP ? first : k, tap_depth));
                within_tap = LOADS_SHARE_TAP ? modulo(first, tap_depth) + load : modulo(k, tap_depth);
                inside = in_input(cell);
                position = inside ? input_position(cell) : 0;
            }
            values = x_load_grain(batch * tap_depth + within_tap, position);
        }
    }
    return values;
}

grain bordered(grain values, bool inside) { return inside ? values : grain_of(pad_value); }

grain fetch_weights(int channel_in_block, int k) {
    int channel = min(first_channel + channel_in_block, channels - 1), left = row_depth - k * GRAIN;
    grain values = grain(0);
    if (!UNEVEN || k < depth) {
        if (WEIGHT_FORM == CONSTANT) {
            values = w_load_grain(k, batch * channels + channel);
        } else {
            int start = quotient(batch, z_repeats) * channels * row_depth;
            ivec2 strides = WEIGHT_FORM == Z_ROWS ? ivec2(row_depth, 1) : ivec2(1, channels);
            values = z_load_grain_run(start + channel * strides.x + k * GRAIN * strides.y, strides.y, left);
        }
    }
    return values;
}

// Staging. Shared memory has a row of BLOCK_DEPTH grains for each column, then one for each channel. The next block
// waits in registers while this one is multiplied.
const int STAGED_ROW = BLOCK_DEPTH + ROW_PADDING;
const int X_LOADS = (BLOCK_COLUMNS * BLOCK_DEPTH + THREADS - 1) / THREADS;
const int WEIGHT_LOADS = (BLOCK_CHANNELS * BLOCK_DEPTH + THREADS - 1) / THREADS;
grain next_x[X_LOADS], next_weights[WEIGHT_LOADS];
bool next_inside[X_LOADS];

int staged_x(int column, int k) { return column * STAGED_ROW + k; }
int staged_weights(int channel, int k) { return (BLOCK_COLUMNS + channel) * STAGED_ROW + k; }

// The row and the k of a thread's load, such that neighbouring threads read neighbouring memory.
ivec2 own_load(int load, int loads, int rows, bool along_k) {
    int index = local_index() + load * THREADS;
    if (along_k) return ivec2(quotient(index, BLOCK_DEPTH), modulo(index, BLOCK_DEPTH));
    return ivec2(modulo(local_index(), rows), quotient(local_index(), rows) * loads + load);
}

ivec2 own_x(int load) { return own_load(load, X_LOADS, BLOCK_COLUMNS, X_FORM == ROWS); }
ivec2 own_weights(int load) { return own_load(load, WEIGHT_LOADS, BLOCK_CHANNELS, WEIGHT_FORM == Z_ROWS); }
bool is_loader(int rows) { return rows * BLOCK_DEPTH >= THREADS || local_index() < rows * BLOCK_DEPTH; }

void prefetch(int k) {
    if (is_loader(BLOCK_CHANNELS)) {
        [[unroll]] for (int i = 0; i < WEIGHT_LOADS; i++)
            next_weights[i] = fetch_weights(own_weights(i).x, k + own_weights(i).y);
    }
    if (is_loader(BLOCK_COLUMNS)) {
        [[unroll]] for (int i = 0; i < X_LOADS; i++)
            next_x[i] = fetch_x(origin_of(own_x(i).x), k + own_x(0).y, X_FORM == ROWS ? 0 : i, next_inside[i]);
    }
}

void stage_prefetched() {
    if (is_loader(BLOCK_CHANNELS)) {
        [[unroll]] for (int i = 0; i < WEIGHT_LOADS; i++)
            staged[staged_weights(own_weights(i).x, own_weights(i).y)] = next_weights[i];
    }
    if (is_loader(BLOCK_COLUMNS)) {
        [[unroll]] for (int i = 0; i < X_LOADS; i++)
            staged[staged_x(own_x(i).x, own_x(i).y)] = bordered(next_x[i], next_inside[i]);
    }
}

void multiply_staged();

// Each part appears once, since a short kernel spends much of its time fetching its own instructions.
void multiply_block_by_block() {
    [[dont_unroll]] for (int number = 0; number <= steps; number++) {
        if (number < steps) prefetch(first_k + number * BLOCK_DEPTH);
        if (number > 0) {
            multiply_staged();
            barrier();
        }
        if (number < steps) {
            stage_prefetched();
            barrier();
        }
    }
}

// Where a quad of the block belongs in y. False if it lies past the end.
bool place(int quad_in_block, int column_in_block, out int quad, out int position) {
    quad = (first_channel >> 2) + quad_in_block;
    position = first_column + column_in_block;
    bool exists = 4 * quad < channels && position < columns;
    if (Y_IS_ROWS) position += part * columns;
    else quad += part * divide_up(channels, 4);
    return exists;
}

// The slices' sums meet in shared memory, from where the threads finish them in the order of y's memory.
const int BLOCK_QUADS = BLOCK_CHANNELS / 4;
const int COLUMN_SHARES = BLOCK_QUADS / SHARE_QUADS;
const int SHARES = (COLUMN_SHARES * BLOCK_COLUMNS + THREADS - 1) / THREADS;
const int ROUND_SHARES = SHARES * SHARE_QUADS < 4 ? SHARES : 4 / SHARE_QUADS; // whose loads are in flight together
Addends round_addends[ROUND_SHARES];

real4 staged_sum(int slice, int column, int quad);

real4 total(int column, int quad) {
    real4 sum = staged_sum(0, column, quad);
    [[unroll]] for (int slice = 1; slice < SLICES; slice++) sum += staged_sum(slice, column, quad);
    return sum;
}

// At which quad and column of the block one of this thread's shares starts, and where it belongs in y.
bool own_share(int share, out ivec2 at, out int quad, out int position) {
    int together = Y_IS_ROWS ? COLUMN_SHARES : min(NEIGHBOURS / SHARE_QUADS, COLUMN_SHARES);
    int index = local_index() + share * THREADS, cell = quotient(index, together);
    at = ivec2(quotient(cell, BLOCK_COLUMNS) * together + modulo(index, together), modulo(cell, BLOCK_COLUMNS));
    at.x *= SHARE_QUADS;
    return place(at.x, at.y, quad, position) && at.x < BLOCK_QUADS;
}

// The first round's are asked for before the product.
void load_round(int first_share) {
    [[unroll]] for (int i = 0; i < ROUND_SHARES; i++) {
        ivec2 at;
        int quad, position;
        if (own_share(first_share + i, at, quad, position)) round_addends[i] = load_addends(quad, position);
    }
}

void finish_staged_sums() {
    barrier();
    [[dont_unroll]] for (int first_share = 0; first_share < SHARES; first_share += ROUND_SHARES) {
        if (first_share > 0) load_round(first_share);
        [[unroll]] for (int i = 0; i < ROUND_SHARES; i++) {
            ivec2 at;
            int quad, position;
            if (own_share(first_share + i, at, quad, position))
                finish_share(quad, position, total(at.y, at.x), total(at.y, at.x + SHARE_QUADS - 1), round_addends[i]);
        }
    }
}
