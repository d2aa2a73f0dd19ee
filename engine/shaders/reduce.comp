#version 450
// scale · after(reducer(before(x))) of each line.

#include "common.glsl"
#include "functions.glsl"
#include "x_to_y.glsl"
#include "lines.glsl"

CHOICE(10, REDUCER);
FLOAT_PARAMETER(11, scale);
FUNCTION(12, before, ALL_CASES)
FUNCTION(15, after, ALL_CASES)

void main() {
    Line line = own_line();
    vec4 totals = neutral(REDUCER);
    EACH_CELL(line, cell) totals = accumulate(REDUCER, totals, before(load_cell(line, cell)), line, cell);
    totals = team_total(REDUCER, totals);
    if (line.cells > 0 && team_rank() == 0) y_store4(line.block, line.number, scale * after(totals));
}
