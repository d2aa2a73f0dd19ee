// A team is TEAM threads of a workgroup that share one reduction.

const int SUM = 0, MAXIMUM = 1, MINIMUM = 2, PRODUCT = 3;

CHOICE(50, TEAM);       // a power of two
FLAG(51, INTERLEAVED);  // whether neighbouring threads belong to different teams

const int TEAMS = THREADS / TEAM;
shared vec4 team_values[THREADS];

int team_index() { return group_index() * TEAMS + (INTERLEAVED ? local_index() % TEAMS : local_index() / TEAM); }
int team_rank() { return INTERLEAVED ? local_index() / TEAMS : local_index() % TEAM; }

vec4 neutral(int reducer) {
    return vec4(reducer == SUM ? 0.0 : reducer == PRODUCT ? 1.0 : reducer == MAXIMUM ? -INFINITY : INFINITY);
}

vec4 combine(int reducer, vec4 a, vec4 b) {
    return reducer == SUM ? a + b : reducer == PRODUCT ? a * b : reducer == MAXIMUM ? max(a, b) : min(a, b);
}

// Every thread of the workgroup must call this, and gets its team's result. It is a tree of four branches a level.
vec4 team_total(int reducer, vec4 own) {
    if (TEAM > 1) {
        int spacing = INTERLEAVED ? TEAMS : 1, rank = team_rank(), leader = local_index() - rank * spacing;
        [[dont_unroll]] for (int left = TEAM; left > 1; left >>= 2) {
            int branches = min(left, 4), kept = max(left >> 2, 1);
            if (rank < left) team_values[local_index()] = own;
            barrier();
            if (rank < kept || kept == 1) {
                own = neutral(reducer);
                [[unroll]] for (int branch = 0; branch < 4; branch++) {
                    int member = (rank & (kept - 1)) + branch * kept;
                    if (branch < branches) own = combine(reducer, own, team_values[leader + member * spacing]);
                }
            }
            barrier();
        }
    }
    return own;
}
