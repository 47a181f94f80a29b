// The arithmetic of one stage of a step for one unit of one row, and the description that tells the
// rest of the kernels what it needs. `ops/rnn/cell.rs` fills that in.

#arguments
#import rnn/cells/gru
#import rnn/cells/lstm
#import rnn/cells/plain
#import rnn/gates

const LSTM = 0u;
const GRU = 1u;
const GRU_GATES = 2u;
const GRU_CANDIDATE = 3u;
const PLAIN = 4u;
// Passes its sum on: after a projection or a norm.
const LINEAR = 5u;

override ARITHMETIC: u32;
// The sums of a unit in this stage, and the gates whose input has a gradient apart from theirs.
override GATES: u32;
override INPUT_GRADIENTS: u32;
// How many values it saves for the backward pass. A stage that saves none takes no input either.
override SAVED: u32;
override PEEPHOLES: u32;
// Whether it reads the unit's old hidden state, besides through the weights.
override READS_HIDDEN: bool;
override HAS_CELL_STATE: bool;
// Whether an earlier stage of the step has saved values for it, and whether a later one follows.
override FOLLOWS: bool;
override IS_FOLLOWED: bool;

// A unit before the step. In the forward pass `saved` is from the stage that this one follows.
struct Unit {
    hidden: f32,
    cell: f32,
    saved: vec4f,
    peepholes: vec4f,
}

struct Stepped {
    value: f32,
    cell: f32,
    saved: vec4f,
}

// The gradients that reach a stage. `from_input` is from the stage that follows it.
struct Upstream {
    value: f32,
    cell: f32,
    from_input: vec4f,
}

// `hidden` is only the part that reaches the old state past the weights.
struct Gradients {
    from_input: vec4f,
    from_hidden: vec4f,
    hidden: f32,
    cell: f32,
    peepholes: vec4f,
}

// From the products of each gate with the input and with the hidden state, with their biases.
fn cell_forward(from_input: vec4f, from_hidden: vec4f, unit: Unit) -> Stepped {
    switch ARITHMETIC {
        case LSTM: { return lstm_forward(from_input + from_hidden, unit); }
        case GRU: { return gru_forward(from_input, from_hidden, unit); }
        case GRU_GATES: { return gru_gates_forward(from_input + from_hidden, unit); }
        case GRU_CANDIDATE: { return gru_candidate_forward(from_input + from_hidden, unit); }
        case PLAIN: { return plain_forward(from_input + from_hidden); }
        default: { return Stepped(from_hidden.x, 0.0, vec4f()); }
    }
}

fn cell_backward(d: Upstream, unit: Unit) -> Gradients {
    switch ARITHMETIC {
        case LSTM: { return lstm_backward(d, unit); }
        case GRU: { return gru_backward(d, unit); }
        case GRU_GATES: { return gru_gates_backward(d, unit); }
        case GRU_CANDIDATE: { return gru_candidate_backward(d, unit); }
        case PLAIN: { return plain_backward(d, unit); }
        default: { return Gradients(vec4f(), vec4f(d.value), 0.0, 0.0, vec4f()); }
    }
}
