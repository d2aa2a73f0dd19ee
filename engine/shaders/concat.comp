#version 450
// Joins up to four parts, which is as many as one quad can span. More parts take more dispatches.

#include "common.glsl"

#define TENSOR y
#define BINDING 0
#include "tensor.glsl"
#define TENSOR a
#define BINDING 1
#include "tensor.glsl"
#define TENSOR b
#define BINDING 2
#include "tensor.glsl"
#define TENSOR c
#define BINDING 3
#include "tensor.glsl"
#define TENSOR d
#define BINDING 4
#include "tensor.glsl"

CHOICE(10, PARTS);
FLAG(11, ALONG_ENTRIES);
FLAG(12, WHOLE_QUADS); // whether every part starts at a quad
// Where the parts start: in entries, or else within each `period` positions of y.
PARAMETER(13, a_start);
PARAMETER(14, b_start);
PARAMETER(15, c_start);
PARAMETER(16, d_start);
PARAMETER(17, period);
// This dispatch's share of y: in quads, or else in positions of each period.
PARAMETER(18, first);
PARAMETER(19, count);

#define FROM_PART(at, LOAD)                                                                                            \
    if (PARTS > 3 && at >= d_start) return LOAD(d);                                                                    \
    if (PARTS > 2 && at >= c_start) return LOAD(c);                                                                    \
    if (PARTS > 1 && at >= b_start) return LOAD(b);                                                                    \
    return LOAD(a)

#define ENTRY_OF(t) t##_load(entry - t##_start, position)
float load_entry(int entry, int position) { FROM_PART(entry, ENTRY_OF); }

#define QUAD_OF(t) t##_load4(quad - (t##_start >> 2), position)
vec4 load_quad(int quad, int position) { FROM_PART(4 * quad, QUAD_OF); }

#define CELL_OF(t) t##_load4(quad, repeat * quotient(t##_inner, repeats) + cell - t##_start)
vec4 load_cell(int quad, int repeat, int repeats, int cell) { FROM_PART(cell, CELL_OF); }

void main() {
    int quad, position;
    if (ALONG_ENTRIES) {
        y_assign(y_inner, quad, position);
        if (quad >= count) return;
        quad += first;
        vec4 values;
        if (WHOLE_QUADS) {
            values = load_quad(quad, position);
        } else {
            [[unroll]] for (int lane = 0; lane < 4; lane++)
                values[lane] = load_entry(min(4 * quad + lane, y_outer - 1), position);
        }
        y_store4(quad, position, values);
    } else {
        int repeats = quotient(y_inner, period);
        if (!y_assign(repeats * count, quad, position)) return;
        int repeat = quotient(position, count), cell = first + modulo(position, count);
        y_store4(quad, repeat * period + cell, load_cell(quad, repeat, repeats, cell));
    }
}
