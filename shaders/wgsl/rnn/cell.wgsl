// The arithmetic of a built-in cell for one unit of one row, and the description that tells the
// rest of the kernels what it needs. `ops/rnn/cell.rs` fills that in.

#arguments
#import rnn/cells/gru
#import rnn/cells/lstm
#import rnn/cells/plain
#import rnn/gates

const LSTM = 0u;
const GRU = 1u;
const EARLY_RESET_GRU = 2u;
const PLAIN = 3u;

override ARITHMETIC: u32;
// The sums of a unit, and the gates whose input has a gradient apart from theirs.
override GATES: u32;
override INPUT_GRADIENTS: u32;
// How many values it saves for the backward pass.
override SAVED: u32;
override PEEPHOLES: u32;
// Whether it reads the unit's old hidden state, besides through the weights.
override READS_HIDDEN: bool;
override HAS_CELL_STATE: bool;

// Any projection and any norm come after these.
override CELL_STAGES = select(1u, 2u, ARITHMETIC == EARLY_RESET_GRU);

// A unit before the step. In the forward pass `saved` is from the stage before.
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
fn cell_forward(stage: u32, from_input: vec4f, from_hidden: vec4f, unit: Unit) -> Stepped {
    switch ARITHMETIC {
        case LSTM: { return lstm_forward(from_input + from_hidden, unit); }
        case GRU: { return gru_forward(from_input, from_hidden, unit); }
        case EARLY_RESET_GRU: {
            if stage == 0u { return gru_gates_forward(from_input + from_hidden, unit); }
            return gru_candidate_forward(from_input + from_hidden, unit);
        }
        default: { return plain_forward(from_input + from_hidden); }
    }
}

fn cell_backward(stage: u32, d: Upstream, unit: Unit) -> Gradients {
    switch ARITHMETIC {
        case LSTM: { return lstm_backward(d, unit); }
        case GRU: { return gru_backward(d, unit); }
        case EARLY_RESET_GRU: {
            if stage == 0u { return gru_gates_backward(d, unit); }
            return gru_candidate_backward(d, unit);
        }
        default: { return plain_backward(d, unit); }
    }
}

// How many gates have their sums in a stage of the cell.
fn gates_in(stage: u32) -> u32 { return select(GATES, 2u - stage, CELL_STAGES == 2u); }
