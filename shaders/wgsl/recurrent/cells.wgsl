// The arithmetic of each cell, forward and backward, for one unit of one row.
//
// A step is a list of stages. Each takes sums over all units and applies one of these to them. Most
// cells have one stage; a second is needed where a step mixes all units twice.

#import common/float
#import common/logistic

const LSTM = 0u;
const GRU = 1u;
// A GRU that resets before the product: first r and z, then the candidate.
const GRU_GATES = 2u;
const GRU_CANDIDATE = 3u;
const TANH = 4u;
const RELU = 5u;
// Passes its sum on: after a projection or a norm.
const LINEAR = 6u;

override CELL: u32;
// Whether the GRU's z weighs the candidate, not the old state.
override TAKES_NEW: bool;

fn is_gru() -> bool { return CELL == GRU || CELL == GRU_GATES || CELL == GRU_CANDIDATE; }

// tanh(x) is 2 sigmoid(2x) - 1, so one vector sigmoid serves the gates i, f, g and o.
const LSTM_STRETCH = vec4f(1.0, 1.0, 2.0, 1.0);
fn lstm_gates(sums: vec4f) -> vec4f { return LSTM_STRETCH * sigmoid(LSTM_STRETCH * sums) - (LSTM_STRETCH - 1.0); }

fn tanh_of(x: f32) -> f32 { return gate_tanh(vec4f(x)).x; }

// The GRU's reset gate, and the shares of the old state and of the candidate in the new state.
fn gru_shares(saved: vec4f) -> vec3f {
    let keep = select(saved.y, -saved.y, TAKES_NEW);
    return sigmoid(vec4f(saved.x, keep, -keep, 0.0)).xyz;
}

struct Advanced {
    value: f32,
    cell: f32,
    // The gates before their activations. For the GRU, w is the product that r scales.
    saved: vec4f,
}

// `saved` is what an earlier stage of this step left.
fn advance(from_input: vec4f, from_hidden: vec4f, hidden: f32, cell: f32, saved: vec4f) -> Advanced {
    var sums = from_input + from_hidden;
    switch CELL {
        case LSTM: {
            let gates = lstm_gates(sums);
            let new_cell = gates.y * cell + gates.x * gates.z;
            return Advanced(gates.w * tanh_of(new_cell), new_cell, sums);
        }
        case GRU, GRU_CANDIDATE: {
            if CELL == GRU_CANDIDATE { sums = vec4f(saved.xy, sums.x, 0.0); }
            let shares = gru_shares(sums);
            if CELL == GRU { sums = vec4f(sums.xy, from_input.z + shares.x * from_hidden.z, from_hidden.z); }
            return Advanced(shares.y * hidden + shares.z * tanh_of(sums.z), 0.0, sums);
        }
        case GRU_GATES: { return Advanced(gru_shares(sums).x * hidden, 0.0, sums); }
        case TANH: { return Advanced(precise_tanh(sums).x, 0.0, sums); }
        case RELU: { return Advanced(select(sums.x, 0.0, are_at_most_zero(sums).x), 0.0, sums); }
        default: { return Advanced(sums.x, 0.0, sums); }
    }
}

// Gradients. `hidden` is only the part that reaches the old state past the weights.
struct Retreated {
    from_input: vec4f,
    from_hidden: vec4f,
    hidden: f32,
    cell: f32,
}

// `hidden` and `cell` are the state before the step.
fn retreat(d_value: f32, d_cell: f32, hidden: f32, cell: f32, saved: vec4f) -> Retreated {
    var d = vec4f(d_value, 0.0, 0.0, 0.0);
    switch CELL {
        case LSTM: {
            let gates = lstm_gates(saved);
            let slopes = LSTM_STRETCH * LSTM_STRETCH * sigmoid_slope(LSTM_STRETCH * saved);
            let new_cell = gates.y * cell + gates.x * gates.z;
            let d_new_cell = d_cell + d_value * gates.w * tanh_slope(vec4f(new_cell)).x;
            d = slopes * vec4f(d_new_cell * vec3f(gates.z, cell, gates.x), d_value * tanh_of(new_cell));
            return Retreated(d, d, 0.0, d_new_cell * gates.y);
        }
        case GRU, GRU_CANDIDATE: {
            let shares = gru_shares(saved);
            let d_keep = d_value * (hidden - tanh_of(saved.z)) * shares.y * shares.z;
            let d_candidate = d_value * shares.z * tanh_slope(saved).z;
            let d_reset = d_candidate * saved.w * sigmoid_slope(saved).x;
            d = vec4f(d_reset, select(d_keep, -d_keep, TAKES_NEW), d_candidate, 0.0);
            let from_hidden = select(d.zzzz, vec4f(d.xy, d.z * shares.x, 0.0), CELL == GRU);
            return Retreated(d, from_hidden, d_value * shares.y, 0.0);
        }
        case GRU_GATES: {
            d.x *= hidden * sigmoid_slope(saved).x;
            return Retreated(d, d, d_value * gru_shares(saved).x, 0.0);
        }
        case TANH: { d.x *= tanh_slope(saved).x; }
        case RELU: { d.x = select(d.x, 0.0, are_at_most_zero(saved).x); }
        default: {}
    }
    return Retreated(d, d, 0.0, 0.0);
}
