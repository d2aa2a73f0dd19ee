#version 450
// The softmax of each line.

#include "common.glsl"
#include "x_to_y.glsl"
#include "lines.glsl"

vec4 exponential(Line line, int cell, vec4 peaks) { return exp(load_cell(line, cell) - spread(peaks, cell)); }

void main() {
    Line line = own_line();
    vec4 peaks = neutral(MAXIMUM), sums = vec4(0);
    EACH_CELL(line, cell) peaks = accumulate(MAXIMUM, peaks, load_cell(line, cell), line, cell);
    peaks = team_total(MAXIMUM, peaks);
    EACH_CELL(line, cell) sums = accumulate(SUM, sums, exponential(line, cell, peaks), line, cell);
    vec4 scales = 1.0 / team_total(SUM, sums);
    EACH_CELL(line, cell)
        y_store4(quad_of(line, cell), position_of(line, cell), exponential(line, cell, peaks) * spread(scales, cell));
}
