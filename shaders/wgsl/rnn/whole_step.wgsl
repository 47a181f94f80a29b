// One step of a layer with its input projection, in a single dispatch: for streams.
//
// A workgroup takes some units of a row, or all. It copies the input and the old hidden state to shared
// memory first, so with all units the new state may overwrite the old one. Then a lane group takes a unit,
// with all its gates.

#aliased
#import common/elements_out name=y slot=7
#import common/operands_in name=x upper=X slot=0
#import common/operands_in name=bias_ih upper=BIAS_IH slot=3
#import common/operands_in name=bias_hh upper=BIAS_HH slot=4
#import common/lane_group
#import rnn/cell
#import rnn/matrix_row name=weight_ih upper=WEIGHT_IH slot=1 width=INPUTS first=0u
#import rnn/matrix_row name=weight_hh upper=WEIGHT_HH slot=2 width=UNITS first=INPUT_QUADS

override THREADS: u32;
override UNITS: u32;
override INPUTS: u32;
override Y_TYPE: u32;

// Both are padded to whole quads in shared memory.
override INPUT_QUADS = (INPUTS + 3u) / 4u;
override VECTOR_QUADS = INPUT_QUADS + (UNITS + 3u) / 4u;

struct Params {
    peepholes_at: u32,
    first_hidden_at: u32,
    first_cell_at: u32,
    last_hidden_at: u32,
    last_cell_at: u32,
    group_units: u32,
}

@group(0) @binding(5) var<storage, read> first_hidden: array<f32>; // [row][unit], as are the rest
@group(0) @binding(6) var<storage, read> first_cell: array<f32>;
@group(0) @binding(8) var<storage, read_write> last_hidden: array<f32>;
@group(0) @binding(9) var<storage, read_write> last_cell: array<f32>;
@group(0) @binding(10) var<storage, read> peepholes: array<f32>; // [peephole][unit]

var<workgroup> vector: array<vec4f, VECTOR_QUADS>; // The input, then the hidden state.

fn element(at: u32) -> f32 { return vector[at / 4u][at % 4u]; }

fn unaligned_quad(at: u32) -> vec4f { return vec4f(element(at), element(at + 1u), element(at + 2u), element(at + 3u)); }

fn load_vector(row: u32) {
    for (var quad = thread; quad < VECTOR_QUADS; quad += THREADS) {
        var values = vec4f();
        for (var i = 0u; i < 4u; i++) {
            let column = 4u * quad + i;
            let unit = column - 4u * INPUT_QUADS;
            values[i] = select(0.0, element_of_x(row * INPUTS + min(column, INPUTS - 1u)), column < INPUTS);
            if unit < UNITS && given(params.first_hidden_at) { values[i] = first_hidden[params.first_hidden_at + row * UNITS + unit]; }
        }
        vector[quad] = values;
    }
    storageBarrier();
    workgroupBarrier();
}

// A gate's product with the input and its product with the hidden state, each with its bias.
fn products(gate_row: u32) -> vec2f {
    var biases = vec2u();
    if thread % LANE_GROUP == 0u && given(params.bias_ih_at) { biases.x = word_of_bias_ih(gate_row); }
    if thread % LANE_GROUP == 0u && given(params.bias_hh_at) { biases.y = word_of_bias_hh(gate_row); }
    var sums = vec2f(times_weight_ih(gate_row), times_weight_hh(gate_row));
    sums += vec2f(widen_bias_ih(biases.x, gate_row), widen_bias_hh(biases.y, gate_row));
    return bitcast<vec2f>(lane_group_reduce(SUM, bitcast<vec2u>(sums)));
}

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    let group = join_lane_group(id) / (THREADS / LANE_GROUP);
    let row_groups = div_ceil(UNITS, params.group_units);
    let row = group / row_groups;
    load_vector(row);
    for (var done = 0u; done < params.group_units; done += THREADS / LANE_GROUP) {
        let first = group % row_groups * params.group_units + done;
        let unit = min(first + thread / LANE_GROUP, UNITS - 1u);
        let at = row * UNITS + unit;
        let leads = thread == (unit - first) * LANE_GROUP;
        var before = Unit(element(4u * INPUT_QUADS + unit), 0.0, vec4f(), vec4f());
        if leads && given(params.first_cell_at) { before.cell = first_cell[params.first_cell_at + at]; }
        for (var i = 0u; i < PEEPHOLES; i++) {
            if given(params.peepholes_at) { before.peepholes[i] = peepholes[params.peepholes_at + i * UNITS + unit]; }
        }
        var from_input = vec4f();
        var from_hidden = vec4f();
        for (var gate = 0u; gate < GATES; gate++) {
            let sums = products(gate * UNITS + unit);
            from_input[gate] = sums.x;
            from_hidden[gate] = sums.y;
        }
        if leads {
            let next = cell_forward(0u, from_input, from_hidden, before);
            store_y(Y_TYPE, at, vec2u(float_bits(Y_TYPE, next.value), 0u));
            if given(params.last_hidden_at) { last_hidden[params.last_hidden_at + at] = next.value; }
            if given(params.last_cell_at) { last_cell[params.last_cell_at + at] = next.cell; }
        }
    }
}
