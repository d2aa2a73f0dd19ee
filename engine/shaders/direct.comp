#version 450
// Direct convolution and deconvolution. A thread makes TILE_HEIGHT × TILE_WIDTH cells of TILE_QUADS quads.

#include "common.glsl"
#include "x_to_y.glsl"
#include "weights.glsl"
#include "window.glsl"
#include "epilogue.glsl"

// WHOLE_QUADS: no quad spans two groups, and w is [taps · group_inputs, channels].
// Otherwise each lane reads its own input channel, and w is [channels, group_inputs · taps].
const int WHOLE_QUADS = 0, DEPTHWISE = 1, LANE_BY_LANE = 2;

CHOICE(10, GROUPING);
CHOICE(11, TILE_HEIGHT);
CHOICE(12, TILE_WIDTH);
CHOICE(13, TILE_QUADS);
FLAG(14, TRANSPOSED);
FLAG(15, UNROLLED);
PARAMETER(16, group_inputs); // in quads for WHOLE_QUADS
PARAMETER(17, group_outputs);

const int CELLS = TILE_HEIGHT * TILE_WIDTH;
real4 sums[TILE_QUADS * CELLS];
int first_input; // the first quad of this thread's group

ivec2 tile_cell(ivec2 corner, int cell) { return corner + ivec2(cell % TILE_WIDTH, cell / TILE_WIDTH); }

vec4 load_inputs(int quad, int input_number, int position) {
    if (GROUPING != LANE_BY_LANE) return x_load4(first_input + input_number, position);
    ivec4 at = min(4 * quad + LANES, y_outer - 1) / group_outputs * group_inputs + input_number;
    vec4 values;
    [[unroll]] for (int lane = 0; lane < 4; lane++) values[lane] = x_load(at[lane], position);
    return values;
}

void add_tap(int quad, ivec2 corner, int input_number, int tap) {
    real4 values[CELLS];
    [[unroll]] for (int cell = 0; cell < CELLS; cell++) {
        ivec2 source = TRANSPOSED ? contributor(tile_cell(corner, cell), tap)
                                  : window_origin(corner) + tap_offset(tap) +
                                        tile_cell(ivec2(0), cell) * ivec2(stride_across, stride_down);
        vec4 loaded = load_inputs(quad, input_number, in_input(source) ? input_position(source) : 0);
        values[cell] = in_input(source) ? real4(loaded) : real4(pad_value);
    }
    if (GROUPING == WHOLE_QUADS) {
        [[unroll]] for (int q = 0; q < TILE_QUADS; q++) {
            real4 weights[4];
            ivec4 channels = min(4 * (quad + q) + LANES, w_inner - 1);
            [[unroll]] for (int lane = 0; lane < 4; lane++)
                weights[lane] = w_load_grain(tap * group_inputs + input_number, channels[lane]);
            [[unroll]] for (int cell = 0; cell < CELLS; cell++)
                sums[q * CELLS + cell] = multiply_add(sums[q * CELLS + cell], weights, values[cell]);
        }
    } else {
        real4 weights = w_load_grain(quad, input_number * kernel_height * kernel_width + tap);
        [[unroll]] for (int cell = 0; cell < CELLS; cell++) sums[cell] += weights * values[cell];
    }
}

void main() {
    int tiles_across = divide_up(y_width, TILE_WIDTH), tiles = tiles_across * divide_up(y_height, TILE_HEIGHT);
    int quad, tile;
    if (TILE_QUADS == 1) {
        y_assign(tiles, quad, tile);
    } else {
        quad = quotient(thread_index(), tiles) * TILE_QUADS;
        tile = modulo(thread_index(), tiles);
    }
    if (quad >= y_quads()) return;
    first_input = GROUPING == DEPTHWISE ? quad : quotient(4 * quad, group_outputs) * group_inputs;
    ivec2 corner = cell_at(tile, tiles_across) * ivec2(TILE_WIDTH, TILE_HEIGHT);
    vec4 biases[TILE_QUADS];
    [[unroll]] for (int q = 0; q < TILE_QUADS; q++) biases[q] = load_bias(min(quad + q, y_quads() - 1));

    [[unroll]] for (int i = 0; i < TILE_QUADS * CELLS; i++) sums[i] = real4(0);
    int taps = kernel_height * kernel_width;
    for (int input_number = 0; input_number < (GROUPING == DEPTHWISE ? 1 : group_inputs); input_number++) {
        if (UNROLLED) {
            [[unroll]] for (int tap = 0; tap < taps; tap++) add_tap(quad, corner, input_number, tap);
        } else {
            for (int tap = 0; tap < taps; tap++) add_tap(quad, corner, input_number, tap);
        }
    }

    [[unroll]] for (int i = 0; i < TILE_QUADS * CELLS; i++) {
        ivec2 cell = tile_cell(corner, i % CELLS);
        int q = i / CELLS, position = output_position(cell);
        if (quad + q < y_quads() && in_output(cell))
            finish(quad + q, position, sums[i], biases[q], load_residual(quad + q, position));
    }
}
