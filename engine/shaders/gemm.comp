#version 450
// A matrix product in registers: a thread makes TILE_CHANNELS quads of TILE_COLUMNS columns. Its operands come
// through shared memory if STAGED, else straight from the tensors.

#include "common.glsl"

#define grain real4
#define grain_of real4
const int GRAIN = 4;

#include "product.glsl"

FLAG(30, STAGED);

const int THREADS_ACROSS = BLOCK_COLUMNS / TILE_COLUMNS, THREADS_DOWN = BLOCK_QUADS / TILE_CHANNELS;
real4 sums[TILE_CHANNELS * TILE_COLUMNS];

int own_slice() { return quotient(local_index(), THREADS_ACROSS * THREADS_DOWN); }
int own_column(int j) { return modulo(local_index(), THREADS_ACROSS) + j * THREADS_ACROSS; }
int own_quad(int i) { return modulo(quotient(local_index(), THREADS_ACROSS), THREADS_DOWN) * TILE_CHANNELS + i; }

void multiply(int block_start) {
    [[unroll]] for (int turn = 0; turn < BLOCK_DEPTH / SLICES; turn++) {
        int k = block_start + turn * SLICES + own_slice();
        real4 values[TILE_COLUMNS], weights[4];
        [[unroll]] for (int j = 0; j < TILE_COLUMNS; j++) {
            if (STAGED) {
                values[j] = staged[staged_x(own_column(j), k)];
            } else {
                bool inside;
                values[j] = fetch_x(origin_of(own_column(j)), k, 0, inside);
                values[j] = bordered(values[j], inside);
            }
        }
        [[unroll]] for (int i = 0; i < TILE_CHANNELS; i++) {
            [[unroll]] for (int lane = 0; lane < 4; lane++) {
                if (STAGED) weights[lane] = staged[staged_weights(4 * own_quad(i) + lane, k)];
                else weights[lane] = fetch_weights(4 * own_quad(i) + lane, k);
            }
            [[unroll]] for (int j = 0; j < TILE_COLUMNS; j++)
                sums[i * TILE_COLUMNS + j] = multiply_add(sums[i * TILE_COLUMNS + j], weights, values[j]);
        }
    }
}

void multiply_staged() { multiply(0); }

int sum_index(int slice, int column, int quad) { return (slice * BLOCK_QUADS + quad) * BLOCK_COLUMNS + column; }
real4 staged_sum(int slice, int column, int quad) { return staged[sum_index(slice, column, quad)]; }

void main() {
    locate_block();
    if (SLICES > 1) load_round(0);
    [[unroll]] for (int i = 0; i < TILE_CHANNELS * TILE_COLUMNS; i++) sums[i] = real4(0);
    if (STAGED) {
        multiply_block_by_block();
    } else {
        [[dont_unroll]] for (int number = 0; number < steps; number++) multiply(first_k + number * BLOCK_DEPTH);
    }

    [[unroll]] for (int i = 0; i < TILE_CHANNELS; i++) {
        int quad, position;
        vec4 bias = vec4(0);
        if (SLICES == 1 && place(own_quad(i), 0, quad, position)) bias = load_bias(quad);
        [[unroll]] for (int j = 0; j < TILE_COLUMNS; j++) {
            real4 sum = sums[i * TILE_COLUMNS + j];
            if (SLICES > 1) staged[sum_index(own_slice(), own_column(j), own_quad(i))] = sum;
            else if (place(own_quad(i), own_column(j), quad, position))
                finish(quad, position, sum, bias, load_residual(quad, position));
        }
    }
    if (SLICES > 1) finish_staged_sums();
}
