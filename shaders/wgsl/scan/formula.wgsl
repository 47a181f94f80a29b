// A loop with no product: each thread takes one element of the states through all steps, in its registers.
//
// The formulas leave the next states in their own registers, and after those the terms of the outputs that are sums along the
// last axis. A lane group has a line along that axis.

#import common/lane_group
#import elementwise/registers

const THREADS = 128u;

override STATES: u32;
override PARAMETER_COUNT: u32;
override INPUT_COUNT: u32;
override TOTAL_COUNT: u32;
// A load takes longer than a step, so inputs are loaded for this many steps while as many others run. Those overlap too.
override AHEAD: u32;

override INPUTS_AHEAD = max(AHEAD * INPUT_COUNT, 1u);
override TERMS_AHEAD = max(AHEAD * TOTAL_COUNT, 1u);

struct Params {
    shape: vec4u,
    // Of a line. It is 1 if there are no totals.
    width: u32,
    steps: u32,
    reversed: u32,
    first_at: u32,
    last_at: u32,
    totals_at: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read> first: array<f32>; // [state or parameter][element]
@group(0) @binding(1) var<storage, read_write> last: array<f32>; // Likewise.
@group(0) @binding(2) var<storage, read_write> totals: array<f32>; // [step][total][line]

var<private> coming: array<f32, INPUTS_AHEAD>; // [step][input]
var<private> arrived: array<f32, INPUTS_AHEAD>;
var<private> terms: array<f32, TERMS_AHEAD>; // [step][total]

fn linked_steps(section: u32) { keep_formulas(); }

fn time_of(step: u32) -> u32 { return select(step, params.steps - 1u - step, params.reversed != 0u); }

fn register_of(value: u32) -> u32 { return select(CARRIED + value, PARAMETERS + value - STATES, value >= STATES); }

fn load_ahead(step: u32) {
    for (var turn = 0u; turn < AHEAD; turn++) {
        time = time_of(step + turn);
        linked_loads(0u);
        for (var i = 0u; i < INPUT_COUNT; i++) { coming[turn * INPUT_COUNT + i] = registers[INPUTS + i]; }
    }
}

fn take_steps(step: u32, exists: bool) {
    for (var turn = 0u; turn < AHEAD; turn++) {
        let is_step = step + turn < params.steps;
        time = time_of(step + turn);
        is_written = exists && is_step;
        for (var i = 0u; i < INPUT_COUNT; i++) { registers[INPUTS + i] = arrived[turn * INPUT_COUNT + i]; }
        linked_steps(0u);
        for (var i = 0u; i < STATES; i++) { registers[CARRIED + i] = select(registers[CARRIED + i], registers[OWN + i], is_step); }
        for (var i = 0u; i < TOTAL_COUNT; i++) { terms[turn * TOTAL_COUNT + i] = select(0.0, registers[OWN + STATES + i], exists); }
    }
}

fn store_totals(step: u32, line: u32, lines: u32) {
    for (var i = 0u; i < AHEAD * TOTAL_COUNT; i++) { terms[i] = bitcast<f32>(lane_group_reduce(SUM, vec2u(bitcast<u32>(terms[i]), 0u)).x); }
    if line >= lines || thread % LANE_GROUP != 0u || !given(params.totals_at) { return; }
    for (var turn = 0u; turn < AHEAD; turn++) {
        for (var i = 0u; i < TOTAL_COUNT; i++) {
            if step + turn < params.steps { totals[params.totals_at + (time_of(step + turn) * TOTAL_COUNT + i) * lines + line] = terms[turn * TOTAL_COUNT + i]; }
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    let line = join_lane_group(id);
    let shape = params.shape;
    let count = shape.x * shape.y * shape.z * shape.w;
    let lines = count / params.width;
    let exists = line < lines && thread % LANE_GROUP < params.width;
    let element = select(0u, line * params.width + thread % LANE_GROUP, exists);
    position = element / vec4u(shape.y * shape.z * shape.w, shape.z * shape.w, shape.w, 1u) % shape;
    for (var i = 0u; i < STATES + PARAMETER_COUNT; i++) { registers[register_of(i)] = first[params.first_at + i * count + element]; }
    load_ahead(0u);
    for (var step = 0u; step < params.steps; step += AHEAD) {
        for (var i = 0u; i < INPUTS_AHEAD; i++) { arrived[i] = coming[i]; }
        load_ahead(step + AHEAD);
        take_steps(step, exists);
        store_totals(step, line, lines);
    }
    for (var i = 0u; i < STATES + PARAMETER_COUNT; i++) {
        if exists { last[params.last_at + i * count + element] = registers[register_of(i)]; }
    }
}
