#version 450
// Normalises each line by its mean and variance. The table has gamma, then from `beta_start` beta.

#include "common.glsl"
#include "x_to_y.glsl"
#include "lines.glsl"

FLAG(10, CENTER);
FLAG(11, HAS_GAMMA);
FLAG(12, HAS_BETA);
FLAG(13, PER_ENTRY);
FLOAT_PARAMETER(14, epsilon);
PARAMETER(15, beta_start);

vec4 deviation(Line line, int cell, vec4 means) { return load_cell(line, cell) - spread(means, cell); }

vec4 coefficients(int start, Line line, int cell) {
    if (PER_ENTRY) return table_quads.at[(start >> 2) + quad_of(line, cell)];
    if (!ACROSS_ENTRIES) return vec4(table_values.at[start + cell]);
    ivec4 at = start + (4 * quad_in_line(cell) + LANES) % span * line_length + step_in_line(cell);
    return vec4(table_values.at[at.x], table_values.at[at.y], table_values.at[at.z], table_values.at[at.w]);
}

void main() {
    Line line = own_line();
    float count = float(span * line_length);
    vec4 means = vec4(0), squares = vec4(0);
    if (CENTER) {
        EACH_CELL(line, cell) means = accumulate(SUM, means, load_cell(line, cell), line, cell);
        means = team_total(SUM, means) / count;
    }
    EACH_CELL(line, cell) {
        vec4 values = deviation(line, cell, means);
        squares = accumulate(SUM, squares, values * values, line, cell);
    }
    vec4 scales = inversesqrt(team_total(SUM, squares) / count + epsilon);
    EACH_CELL(line, cell) {
        vec4 values = deviation(line, cell, means) * spread(scales, cell);
        if (HAS_GAMMA) values *= coefficients(0, line, cell);
        if (HAS_BETA) values += coefficients(beta_start, line, cell);
        y_store4(quad_of(line, cell), position_of(line, cell), values);
    }
}
