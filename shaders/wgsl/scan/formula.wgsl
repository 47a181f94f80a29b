// A loop with no product: each thread takes one element of the states through all steps, in its registers.
//
// The sources of the formulas are the states, the parameters and a step's inputs. Their results are the next states, the
// outputs, and the terms of the outputs that are sums along the last axis. A lane group has a line along that axis.

#import common/lane_group
#import elementwise/formulas

const THREADS = 128u;
const MOST_INPUTS = 16u;
const AXES = 4u;

override STATES: u32;
override PARAMETERS: u32;
override INPUT_COUNT: u32;
// For each input, a bit for each axis that it has. Along the others it repeats.
override INPUT_AXES: array<u32, 16>;
override OUTPUT_COUNT: u32;
override TOTAL_COUNT: u32;
// A load takes longer than a step, so inputs are loaded for this many steps while as many others run.
override AHEAD: u32;

struct Params {
    shape: vec4u,
    // Of a line. It is 1 if there are no totals.
    width: u32,
    steps: u32,
    reversed: u32,
    carried_at: u32,
    inputs_at: u32,
    outputs_at: u32,
    totals_at: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> carried: array<f32>; // [state or parameter][element]
@group(0) @binding(1) var<storage, read> inputs: array<f32>; // [step][input][its own element]
@group(0) @binding(2) var<storage, read_write> outputs: array<f32>; // [step][output][element]
@group(0) @binding(3) var<storage, read_write> totals: array<f32>; // [step][total][line]

var<private> offsets: array<u32, MOST_INPUTS>;
var<private> coming: array<f32, MOST_INPUTS>; // [step][input]
var<private> arrived: array<f32, MOST_INPUTS>; // The same, from this step on.

// Gives the elements of all inputs of a step.
fn locate_inputs(element: u32) -> u32 {
    var axes = INPUT_AXES;
    let shape = params.shape;
    let index = element / vec4u(shape.y * shape.z * shape.w, shape.z * shape.w, shape.w, 1u) % shape;
    var start = 0u;
    for (var i = 0u; i < INPUT_COUNT; i++) {
        let has_axis = (vec4u(axes[i]) & vec4u(1u, 2u, 4u, 8u)) != vec4u();
        let extents = select(vec4u(1u), shape, has_axis);
        let own = select(vec4u(), index, has_axis);
        offsets[i] = start + ((own.x * extents.y + own.y) * extents.z + own.z) * extents.w + own.w;
        start += extents.x * extents.y * extents.z * extents.w;
    }
    return start;
}

fn time_of(step: u32) -> u32 { return select(step, params.steps - 1u - step, params.reversed != 0u); }

fn load_ahead(first: u32, pitch: u32) {
    for (var i = 0u; i < AHEAD * INPUT_COUNT; i++) {
        let time = time_of(min(first + i / max(INPUT_COUNT, 1u), params.steps - 1u));
        if INPUT_COUNT > 0u || given(params.inputs_at) { coming[i] = inputs[params.inputs_at + time * pitch + offsets[i % max(INPUT_COUNT, 1u)]]; }
    }
}

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    let line = join_lane_group(id);
    let count = params.shape.x * params.shape.y * params.shape.z * params.shape.w;
    let lines = count / params.width;
    let exists = line < lines && thread % LANE_GROUP < params.width;
    let element = select(0u, line * params.width + thread % LANE_GROUP, exists);
    let pitch = locate_inputs(element);
    for (var i = 0u; i < STATES + PARAMETERS; i++) {
        set_source(i, 0.0);
        if exists { set_source(i, carried[params.carried_at + i * count + element]); }
    }
    load_ahead(0u, pitch);
    for (var step = 0u; step < params.steps; step++) {
        if step % AHEAD == 0u {
            for (var i = 0u; i < AHEAD * INPUT_COUNT; i++) { arrived[i] = coming[i]; }
            load_ahead(step + AHEAD, pitch);
        }
        for (var i = 0u; i < INPUT_COUNT; i++) { set_source(STATES + PARAMETERS + i, arrived[i]); }
        for (var i = INPUT_COUNT; i < AHEAD * INPUT_COUNT; i++) { arrived[i - INPUT_COUNT] = arrived[i]; }
        evaluate_formulas();
        for (var i = 0u; i < OUTPUT_COUNT; i++) {
            if exists && given(params.outputs_at) { outputs[params.outputs_at + (time_of(step) * OUTPUT_COUNT + i) * count + element] = formula_result(STATES + i); }
        }
        for (var i = 0u; i < TOTAL_COUNT; i++) {
            let term = select(0.0, formula_result(STATES + OUTPUT_COUNT + i), exists);
            let total = bitcast<f32>(lane_group_reduce(SUM, vec2u(bitcast<u32>(term), 0u)).x);
            if exists && thread % LANE_GROUP == 0u && given(params.totals_at) { totals[params.totals_at + (time_of(step) * TOTAL_COUNT + i) * lines + line] = total; }
        }
        // A state may be the next value of another.
        var next: array<f32, MOST_RESULTS>;
        for (var i = 0u; i < STATES; i++) { next[i] = formula_result(i); }
        for (var i = 0u; i < STATES; i++) { set_source(i, next[i]); }
    }
    for (var i = 0u; i < STATES; i++) {
        if exists { carried[params.carried_at + i * count + element] = bitcast<f32>(values[i].x); }
    }
}
