// Gives each team one line of x: `line_quads` quads at `line_length` positions, `spacing` apart.
// A line holds up to four reductions, side by side in a vec4: one for each lane, or else (ACROSS_ENTRIES) one for
// each `span` entries.

#include "team.glsl"

FLAG(60, ACROSS_ENTRIES);
PARAMETER(61, span);
PARAMETER(62, line_quads);
PARAMETER(63, line_length);
PARAMETER(64, spacing);
FLAG(65, PAIRED); // whether neighbouring teams take the two quads of a pack of 8

struct Line {
    int block;  // of `line_quads` quads
    int number; // within the block
    int first_position;
    int cells;  // none for a team past the last line
};

Line own_line() {
    int lines_in_block = quotient(x_inner, line_length), index = PAIRED ? team_index() >> 1 : team_index();
    int block = quotient(index, lines_in_block), number = modulo(index, lines_in_block);
    if (PAIRED) block = 2 * block + (team_index() & 1);
    int first_position = quotient(number, spacing) * line_length * spacing + modulo(number, spacing);
    return Line(block, number, first_position, clamp(x_quads() - block * line_quads, 0, line_quads) * line_length);
}

#define EACH_CELL(line, cell) for (int cell = team_rank(); cell < line.cells; cell += TEAM)

int quad_in_line(int cell) { return ACROSS_ENTRIES ? quotient(cell, line_length) : 0; }
int step_in_line(int cell) { return ACROSS_ENTRIES ? modulo(cell, line_length) : cell; }
int quad_of(Line line, int cell) { return line.block * line_quads + quad_in_line(cell); }
int position_of(Line line, int cell) { return line.first_position + step_in_line(cell) * spacing; }
vec4 load_cell(Line line, int cell) { return x_load4(quad_of(line, cell), position_of(line, cell)); }

ivec4 reductions_of(int cell) { return ivec4(uvec4(4 * quad_in_line(cell) + LANES) / uint(span)); }

vec4 accumulate(int reducer, vec4 totals, vec4 values, Line line, int cell) {
    if (!ACROSS_ENTRIES) return combine(reducer, totals, values);
    ivec4 reductions = reductions_of(cell); // padding falls into one that is never used
    [[unroll]] for (int lane = 0; lane < 4; lane++)
        totals = mix(totals, combine(reducer, totals, vec4(values[lane])), equal(LANES, ivec4(reductions[lane])));
    return totals;
}

// For each lane of a cell, the total of its reduction.
vec4 spread(vec4 totals, int cell) {
    if (!ACROSS_ENTRIES) return totals;
    ivec4 own = reductions_of(cell);
    bvec4 odd = bvec4(own & 1);
    return mix(mix(totals.xxxx, totals.yyyy, odd), mix(totals.zzzz, totals.wwww, odd), bvec4(own & 2));
}
