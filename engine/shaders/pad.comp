#version 450
// Pads any axis. Tensors of lower rank come with extents of 1 after axis 0.

#include "common.glsl"
#include "x_to_y.glsl"

const int CONSTANT = 0, EDGE = 1, REFLECT = 2;

CHOICE(10, BORDER);
FLAG(11, PADS_ENTRIES);
FLAG(12, FILL_PER_ENTRY);
FLOAT_PARAMETER(13, fill);
PARAMETER(14, x_height);
PARAMETER(15, x_width);
PARAMETER(16, y_height);
PARAMETER(17, y_width);
PARAMETER(18, entries_before);
PARAMETER(19, planes_before);
PARAMETER(20, rows_before);
PARAMETER(21, columns_before);

int fold(int index, int extent) { return fold(index, extent, BORDER == REFLECT); }

void main() {
    int quad, position;
    if (!y_assign(y_inner, quad, position)) return;
    int line = quotient(position, y_width), x_depth = quotient(x_inner, x_height * x_width);
    ivec3 cell = ivec3(quotient(line, y_height), modulo(line, y_height), modulo(position, y_width)) -
                 ivec3(planes_before, rows_before, columns_before);
    ivec3 source = ivec3(fold(cell.x, x_depth), fold(cell.y, x_height), fold(cell.z, x_width));
    int source_position = (source.x * x_height + source.y) * x_width + source.z;

    vec4 values;
    bvec4 inside = bvec4(cell == source);
    if (PADS_ENTRIES) {
        [[unroll]] for (int lane = 0; lane < 4; lane++) {
            int entry = 4 * quad + lane - entries_before;
            values[lane] = x_load(fold(entry, x_outer), source_position);
            inside[lane] = inside[lane] && within(entry, x_outer);
        }
    } else {
        values = x_load4(quad, source_position);
    }
    if (BORDER == CONSTANT) values = mix(FILL_PER_ENTRY ? table_quads.at[quad] : vec4(fill), values, inside);
    y_store4(quad, position, values);
}
