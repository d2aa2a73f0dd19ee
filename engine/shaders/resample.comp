#version 450
// Separable resizing. The table has two quads for each output row, then for each column: input cells and weights.

#include "common.glsl"
#include "x_to_y.glsl"

CHOICE(10, ROW_TAPS);
CHOICE(11, COLUMN_TAPS);
PARAMETER(12, x_width);
PARAMETER(13, y_height);
PARAMETER(14, y_width);

void main() {
    int quad, position;
    if (!y_assign(y_inner, quad, position)) return;
    int row = 2 * quotient(position, y_width), column = 2 * (y_height + modulo(position, y_width));
    ivec4 rows = floatBitsToInt(table_quads.at[row]), columns = floatBitsToInt(table_quads.at[column]);
    vec4 row_weights = table_quads.at[row + 1], column_weights = table_quads.at[column + 1];

    vec4 total = vec4(0);
    [[unroll]] for (int i = 0; i < ROW_TAPS; i++) {
        vec4 line = vec4(0);
        [[unroll]] for (int j = 0; j < COLUMN_TAPS; j++)
            line += column_weights[j] * x_load4(quad, rows[i] * x_width + columns[j]);
        total += row_weights[i] * line;
    }
    y_store4(quad, position, total);
}
