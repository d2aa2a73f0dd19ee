#version 450
// Normalises each line by its mean and variance, and finishes it. The table has gamma, then from `beta_start` beta.
// Where `parts` lines are normalised as one, a first dispatch (MEASURES) writes each one's mean and sum of squared
// deviations, and a second (COMBINES) reads those from w.

#include "common.glsl"
#include "x_to_y.glsl"
#include "weights.glsl"
#include "lines.glsl"
#include "epilogue.glsl"

FLAG(10, CENTER);
FLAG(11, HAS_GAMMA);
FLAG(12, HAS_BETA);
FLAG(13, PER_ENTRY);
FLOAT_PARAMETER(14, epsilon);
PARAMETER(15, beta_start);
FLAG(16, MEASURES);
FLAG(17, COMBINES);
PARAMETER(18, parts);

vec4 deviation(Line line, int cell, vec4 means) { return load_cell(line, cell) - spread(means, cell); }

vec4 coefficients(int start, Line line, int cell) {
    if (PER_ENTRY) return table_quads.at[(start >> 2) + quad_of(line, cell)];
    if (!ACROSS_ENTRIES) return vec4(table_values.at[start + cell]);
    ivec4 at = start + (4 * quad_in_line(cell) + LANES) % span * line_length + step_in_line(cell);
    return vec4(table_values.at[at.x], table_values.at[at.y], table_values.at[at.z], table_values.at[at.w]);
}

void measure(Line line, float count, inout vec4 means, inout vec4 squares) {
    if (CENTER) {
        EACH_CELL(line, cell) means = accumulate(SUM, means, load_cell(line, cell), line, cell);
        means = team_total(SUM, means) / count;
    }
    EACH_CELL(line, cell) {
        vec4 values = deviation(line, cell, means);
        squares = accumulate(SUM, squares, values * values, line, cell);
    }
}

void combine_parts(Line line, float count, inout vec4 means, inout vec4 squares) {
    int first = line.number - modulo(line.number, parts), end = line.cells > 0 ? first + parts : first;
    for (int part = first + team_rank(); part < end; part += TEAM) means += w_load4(line.block, 2 * part);
    means = team_total(SUM, means) / float(parts);
    for (int part = first + team_rank(); part < end; part += TEAM) {
        vec4 distance = w_load4(line.block, 2 * part) - means;
        squares += (w_load4(line.block, 2 * part + 1) + count * distance * distance) / float(parts);
    }
}

void main() {
    Line line = own_line();
    float count = float(span * line_length);
    vec4 means = vec4(0), squares = vec4(0);
    if (COMBINES) combine_parts(line, count, means, squares);
    else measure(line, count, means, squares);
    squares = team_total(SUM, squares);
    if (MEASURES) {
        if (line.cells > 0 && team_rank() == 0) {
            y_store4(line.block, 2 * line.number, means);
            y_store4(line.block, 2 * line.number + 1, squares);
        }
        return;
    }
    vec4 scales = inversesqrt(squares / count + epsilon);
    EACH_CELL(line, cell) {
        vec4 values = deviation(line, cell, means) * spread(scales, cell);
        if (HAS_GAMMA) values *= coefficients(0, line, cell);
        if (HAS_BETA) values += coefficients(beta_start, line, cell);
        int quad = quad_of(line, cell), position = position_of(line, cell);
        finish(quad, position, values, vec4(0), load_residual(quad, position));
    }
}
