#version 450
// Transforms one tile of one input quad a thread. F(4, 3) is taken at 0, ±√½, ±√2 and ∞: these points lose
// fewer digits than 0, ±1 and ±2, which matters in 16 bits.

#include "common.glsl"
#include "x_to_y.glsl"
#include "window.glsl"
#include "winograd.glsl"

void transform(inout vec4 line[6]) {
    vec4 d[6] = line;
    if (TILE == 2) {
        line[0] = d[0] - d[2];
        line[1] = d[1] + d[2];
        line[2] = d[2] - d[1];
        line[3] = d[3] - d[1];
    } else {
        vec4 even = d[4] - 2.0 * d[2], odd = sqrt(0.5) * (d[3] - 2.0 * d[1]);
        line[0] = d[0] - 2.5 * d[2] + d[4];
        line[1] = even + odd;
        line[2] = even - odd;
        even = d[4] - 0.5 * d[2];
        odd = sqrt(2.0) * (d[3] - 0.5 * d[1]);
        line[3] = even + odd;
        line[4] = even - odd;
        line[5] = d[1] - 2.5 * d[3] + d[5];
    }
}

void main() {
    int quad, tile;
    y_assign(y_inner, quad, tile);
    if (quad >= point_quads) return;
    ivec2 origin = tile_corner(tile) - ivec2(pad_left, pad_top);
    [[unroll]] for (int point = 0; point < POINTS * POINTS; point++) {
        ivec2 cell = origin + ivec2(point % POINTS, point / POINTS);
        vec4 values = x_load4(min(quad, x_quads() - 1), in_input(cell) ? input_position(cell) : 0);
        grid[point / POINTS][point % POINTS] = quad >= x_quads() ? vec4(0) : in_input(cell) ? values : vec4(pad_value);
    }
    transform_grid(POINTS);
    [[unroll]] for (int point = 0; point < POINTS * POINTS; point++)
        y_store4(point * point_quads + quad, tile, grid[point / POINTS][point % POINTS]);
}
