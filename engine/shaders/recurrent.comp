#version 450
// Steps of a recurrent layer, a team for each unit. The states are fp32 rows of the workspace: row 0 is the first
// one, and step s makes row s + 1. An LSTM's output waits after them for the projection, if there is one.
// If one workgroup has all the units (RESIDENT), it takes many steps and keeps the state in shared memory.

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
FLAG(18, RESIDENT);
PARAMETER(19, step_count);
CHOICE(20, RESIDENT_TURNS);

const int GATES = CELL == GRU ? 3 : CELL == LSTM ? 4 : 1;
shared float resident_state[RESIDENT ? TEAMS : 1];

vec4 weighted_state(int unit, int first) {
    vec4 u = vec4(0);
    if (RESIDENT) { // a unit's gates are one quad
        [[unroll]] for (int turn = 0; turn < RESIDENT_TURNS; turn++) {
            int i = team_rank() + turn * TEAM;
            if (i < units) u += resident_state[i] * w_load4(i, unit);
        }
    } else {
        for (int i = team_rank(); i < w_inner; i += TEAM) {
            float value = y_states.at[first + i];
            [[unroll]] for (int gate = 0; gate < GATES; gate++) u[gate] += value * w_load(gate * units + unit, i);
        }
    }
    return u;
}

vec4 load_given(int unit, int step) {
    vec4 given = vec4(0);
    int row = REVERSE ? x_outer - 1 - step : step;
    [[unroll]] for (int gate = 0; gate < GATES; gate++) given[gate] = x_load(row, gate * units + unit);
    return given;
}

void main() {
    int unit = min(team_index(), units - 1), steps = x_outer, waiting = (steps + 1) * state_size;
    bool leads = team_rank() == 0 && team_index() < units;
    float h = y_states.at[step_number * state_size + (PROJECTED ? 0 : unit)];
    float c = CELL == LSTM ? y_states.at[step_number * state_size + outputs + unit] : 0.0;
    vec4 coming = CELL == PROJECTION ? vec4(0) : load_given(unit, step_number); // asked for a step ahead

    [[dont_unroll]] for (int step = step_number; step < step_number + (RESIDENT ? step_count : 1); step++) {
        int previous = step * state_size, next = previous + state_size;
        vec4 given = coming;
        if (RESIDENT) {
            if (leads) {
                resident_state[unit] = h;
                coming = load_given(unit, min(step + 1, steps - 1));
            }
            barrier();
        }
        vec4 u = team_total(SUM, weighted_state(unit, CELL == PROJECTION ? waiting : previous));
        if (RESIDENT && TEAM == 1) barrier();
        if (leads) {
            vec4 gates = sigmoid(given + u);
            if (CELL == RNN) {
                h = hyperbolic_tangent(given + u).x;
            } else if (CELL == GRU) {
                float bias = HAS_BIAS ? table_values.at[unit] : 0.0;
                float candidate = hyperbolic_tangent(given + gates.x * (u + bias)).z;
                h = candidate + gates.y * (h - candidate);
            } else if (CELL == LSTM) {
                c = gates.y * c + gates.x * hyperbolic_tangent(given + u).w;
                y_states.at[next + outputs + unit] = c;
                h = gates.z * hyperbolic_tangent(vec4(c)).x;
            } else {
                h = u.x;
            }
            y_states.at[(PROJECTED ? waiting : next) + unit] = h;
        }
    }
}
