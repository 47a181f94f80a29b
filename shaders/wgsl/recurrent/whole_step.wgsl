// One step of a small layer with its input projection, in a single dispatch: for streams.
//
// A workgroup takes a row. It copies the input and the old hidden state to shared memory first, so
// the new state may overwrite the old one. Then a team takes a unit, with all its gates.

#aliased
#import common/team
#import recurrent/cells

override THREADS: u32;
override GATES: u32;
override UNITS: u32;
override INPUTS: u32;

// Rows are padded to whole quads in shared memory, and in the weights.
override INPUT_QUADS = (INPUTS + 3u) / 4u;
override UNIT_QUADS = (UNITS + 3u) / 4u;
override QUADS = INPUT_QUADS + UNIT_QUADS;

struct Params {
    x_at: u32,
    weight_ih_at: u32,
    weight_hh_at: u32,
    bias_ih_at: u32,
    bias_hh_at: u32,
    first_hidden_at: u32,
    first_cell_at: u32,
    y_at: u32,
    last_hidden_at: u32,
    last_cell_at: u32,
    // UNITS again, for a loop that is not to be unrolled.
    unit_count: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read> x: array<f32>; // [row][input]
@group(0) @binding(1) var<storage, read> weight_ih: array<vec4f>; // [gate][unit][quad]
@group(0) @binding(2) var<storage, read> weight_hh: array<vec4f>;
@group(0) @binding(3) var<storage, read> bias_ih: array<f32>; // [gate][unit]
@group(0) @binding(4) var<storage, read> bias_hh: array<f32>;
@group(0) @binding(5) var<storage, read> first_hidden: array<f32>; // [row][unit], as are the rest
@group(0) @binding(6) var<storage, read> first_cell: array<f32>;
@group(0) @binding(7) var<storage, read_write> y: array<f32>;
@group(0) @binding(8) var<storage, read_write> last_hidden: array<f32>;
@group(0) @binding(9) var<storage, read_write> last_cell: array<f32>;

var<workgroup> staged: array<vec4f, QUADS>; // The input, then the hidden state.

fn stage(row: u32) {
    for (var quad = thread; quad < QUADS; quad += THREADS) {
        var values = vec4f();
        for (var i = 0u; i < 4u; i++) {
            let column = 4u * quad + i;
            let unit = column - 4u * INPUT_QUADS;
            if column < INPUTS { values[i] = x[params.x_at + row * INPUTS + column]; }
            if unit < UNITS && given(params.first_hidden_at) { values[i] = first_hidden[params.first_hidden_at + row * UNITS + unit]; }
        }
        staged[quad] = values;
    }
    storageBarrier();
    workgroupBarrier();
}

// A gate's product with the input and its product with the hidden state, each with its bias.
fn products(gate_row: u32) -> vec2f {
    var sums = vec2f();
    if thread % TEAM == 0u && given(params.bias_ih_at) { sums.x = bias_ih[params.bias_ih_at + gate_row]; }
    if thread % TEAM == 0u && given(params.bias_hh_at) { sums.y = bias_hh[params.bias_hh_at + gate_row]; }
    for (var i = 0u; i < (INPUT_QUADS + TEAM - 1u) / TEAM; i++) {
        let quad = i * TEAM + thread % TEAM;
        if INPUT_QUADS % TEAM == 0u || quad < INPUT_QUADS { sums.x += dot(staged[quad], weight_ih[params.weight_ih_at / 4u + gate_row * INPUT_QUADS + quad]); }
    }
    for (var i = 0u; i < (UNIT_QUADS + TEAM - 1u) / TEAM; i++) {
        let quad = i * TEAM + thread % TEAM;
        if UNIT_QUADS % TEAM == 0u || quad < UNIT_QUADS { sums.y += dot(staged[INPUT_QUADS + quad], weight_hh[params.weight_hh_at / 4u + gate_row * UNIT_QUADS + quad]); }
    }
    return bitcast<vec2f>(team_reduce(SUM, bitcast<vec2u>(sums)));
}

@compute @workgroup_size(THREADS)
fn main(id: TeamInvocation) {
    let row = join_team(id) / (THREADS / TEAM);
    stage(row);
    for (var first = 0u; first < params.unit_count; first += THREADS / TEAM) {
        let unit = min(first + thread / TEAM, UNITS - 1u);
        let at = row * UNITS + unit;
        let leads = thread == (unit - first) * TEAM;
        var cell = 0.0;
        if leads && given(params.first_cell_at) { cell = first_cell[params.first_cell_at + at]; }
        var from_input = vec4f();
        var from_hidden = vec4f();
        for (var gate = 0u; gate < GATES; gate++) {
            let sums = products(gate * UNITS + unit);
            from_input[gate] = sums.x;
            from_hidden[gate] = sums.y;
        }
        if leads {
            let next = advance(from_input, from_hidden, staged[INPUT_QUADS + unit / 4u][unit % 4u], cell, vec4f());
            y[params.y_at + at] = next.value;
            if given(params.last_hidden_at) { last_hidden[params.last_hidden_at + at] = next.value; }
            if given(params.last_cell_at) { last_cell[params.last_cell_at + at] = next.cell; }
        }
    }
}
