#version 450
// One step of a recurrent layer, a team for each unit. The states are fp32 rows of the workspace: row 0 is the first
// one, and step s makes row s + 1. An LSTM's output waits after them for the projection, if there is one.

#include "common.glsl"
#include "functions.glsl"
#include "team.glsl"
#include "weights.glsl"

#define TENSOR x
#define BINDING 1
#include "tensor.glsl"

layout(binding = 0) buffer States { float at[]; } y_states;

const int RNN = 0, GRU = 1, LSTM = 2, PROJECTION = 3;

CHOICE(10, CELL);
FLAG(11, PROJECTED);
FLAG(12, REVERSE);
FLAG(13, HAS_BIAS);
PARAMETER(14, units);
PARAMETER(15, outputs);
PARAMETER(16, state_size);
PARAMETER(17, step_number);

const int GATES = CELL == GRU ? 3 : CELL == LSTM ? 4 : 1;

void main() {
    int unit = min(team_index(), units - 1), steps = x_outer;
    int previous = step_number * state_size, next = previous + state_size, waiting = (steps + 1) * state_size;

    vec4 u = vec4(0);
    for (int i = team_rank(); i < w_inner; i += TEAM) {
        float value = y_states.at[(CELL == PROJECTION ? waiting : previous) + i];
        [[unroll]] for (int gate = 0; gate < GATES; gate++) u[gate] += value * w_load(gate * units + unit, i);
    }
    u = team_total(SUM, u);
    if (team_rank() != 0 || team_index() >= units) return;

    vec4 given = vec4(0);
    if (CELL != PROJECTION) {
        int row = REVERSE ? steps - 1 - step_number : step_number;
        [[unroll]] for (int gate = 0; gate < GATES; gate++) given[gate] = x_load(row, gate * units + unit);
    }
    vec4 gates = sigmoid(given + u);
    float h = u.x;
    if (CELL == RNN) {
        h = hyperbolic_tangent(given + u).x;
    } else if (CELL == GRU) {
        float candidate = hyperbolic_tangent(given + gates.x * (u + (HAS_BIAS ? table_values.at[unit] : 0.0))).z;
        h = candidate + gates.y * (y_states.at[previous + unit] - candidate);
    } else if (CELL == LSTM) {
        float c = gates.y * y_states.at[previous + outputs + unit] + gates.x * hyperbolic_tangent(given + u).w;
        y_states.at[next + outputs + unit] = c;
        h = gates.z * hyperbolic_tangent(vec4(c)).x;
    }
    y_states.at[(PROJECTED ? waiting : next) + unit] = h;
}
