#version 450
// Transforms the products w back into one tile of one output quad a thread.

#include "common.glsl"

#define TENSOR y
#define BINDING 0
#include "tensor.glsl"

#include "weights.glsl"
#include "window.glsl"
#include "epilogue.glsl"
#include "winograd.glsl"

void transform(inout vec4 line[6]) {
    vec4 near_sum = line[1] + line[2], near_difference = line[1] - line[2];
    if (TILE == 2) {
        line[0] += near_sum;
        line[1] = near_difference + line[3];
    } else {
        vec4 far_sum = line[3] + line[4], far_difference = line[3] - line[4];
        line[0] += near_sum + far_sum;
        line[1] = sqrt(0.5) * near_difference + sqrt(2.0) * far_difference;
        line[2] = 0.5 * near_sum + 2.0 * far_sum;
        line[3] = sqrt(0.125) * near_difference + sqrt(8.0) * far_difference + line[5];
    }
}

void main() {
    int quad, tile;
    if (!y_assign(w_inner, quad, tile)) return;
    [[unroll]] for (int point = 0; point < POINTS * POINTS; point++)
        grid[point / POINTS][point % POINTS] = w_load4(point * point_quads + quad, tile);
    vec4 bias = load_bias(quad);
    transform_grid(TILE);
    [[unroll]] for (int i = 0; i < TILE * TILE; i++) {
        ivec2 cell = tile_corner(tile) + ivec2(i % TILE, i / TILE);
        int position = output_position(cell);
        if (in_output(cell)) finish(quad, position, grid[i / TILE][i % TILE], bias, load_residual(quad, position));
    }
}
