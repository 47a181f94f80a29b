// What the linked formulas of a loop work on: registers, and sequences that are read and written where they lie.
//
// The kernel sets `time` and `position`. It has two stubs: `linked_loads`, which fills the registers from INPUTS on, and `linked_steps`.

#arguments
#import elementwise/steps
#import vkseq/launch

// Where each kind of register starts, and how many there are of any kind.
const OWN = 0u;
const INPUTS = 32u;
const PARAMETERS = 64u;
const CARRIED = 96u;
const MOST_OF_A_KIND = 32u;

struct Params {
    // Where time 0 lies in the inputs, and their last time. They are bound with a step more at each end.
    input_times: vec2i,
    x_0_at: u32, x_1_at: u32, x_2_at: u32, x_3_at: u32, x_4_at: u32, x_5_at: u32, x_6_at: u32,
    y_0_at: u32, y_1_at: u32, y_2_at: u32, y_3_at: u32,
}

@group(0) @binding(9) var<storage, read> x_0: array<f32>;
@group(0) @binding(10) var<storage, read> x_1: array<f32>;
@group(0) @binding(11) var<storage, read> x_2: array<f32>;
@group(0) @binding(12) var<storage, read> x_3: array<f32>;
@group(0) @binding(13) var<storage, read> x_4: array<f32>;
@group(0) @binding(14) var<storage, read> x_5: array<f32>;
@group(0) @binding(15) var<storage, read> x_6: array<f32>;
@group(0) @binding(16) var<storage, read_write> y_0: array<f32>;
@group(0) @binding(17) var<storage, read_write> y_1: array<f32>;
@group(0) @binding(18) var<storage, read_write> y_2: array<f32>;
@group(0) @binding(19) var<storage, read_write> y_3: array<f32>;

var<private> registers: array<f32, 128>;
var<private> time: u32;
// Along the axes of a step.
var<private> position: vec4u;
var<private> is_written = true;

fn linked_get(register_number: u32) -> vec4u { return vec4u(bitcast<u32>(registers[register_number])); }

fn linked_set(register_number: u32, value: vec4u) { registers[register_number] = floats(value).x; }

// A port has an offset, the stride of a step, the last index along the last axis, and how many steps ahead it reads.
fn index_of(port: vec4u, strides: vec4u, at_time: u32) -> u32 {
    return at_time * port.y + dot(vec4u(position.xyz, min(position.w, port.z)), strides);
}

fn linked_input(binding: u32, port: vec4u, strides: vec4u) -> vec4u {
    let at = port.x + index_of(port, strides, u32(clamp(i32(time + port.w) + params.input_times.x, 0, params.input_times.y)));
    var value = 0.0;
    switch binding {
        case 0u: { value = x_0[params.x_0_at + at]; }
        case 1u: { value = x_1[params.x_1_at + at]; }
        case 2u: { value = x_2[params.x_2_at + at]; }
        case 3u: { value = x_3[params.x_3_at + at]; }
        case 4u: { value = x_4[params.x_4_at + at]; }
        case 5u: { value = x_5[params.x_5_at + at]; }
        default: { value = x_6[params.x_6_at + at]; }
    }
    return vec4u(bitcast<u32>(value));
}

fn linked_output(binding: u32, port: vec4u, strides: vec4u, value: vec4u) {
    if !is_written || position.w > port.z { return; }
    let at = port.x + index_of(port, strides, time);
    switch binding {
        case 0u: { y_0[params.y_0_at + at] = floats(value).x; }
        case 1u: { y_1[params.y_1_at + at] = floats(value).x; }
        case 2u: { y_2[params.y_2_at + at] = floats(value).x; }
        default: { y_3[params.y_3_at + at] = floats(value).x; }
    }
}

// Asking whether a tensor is given is what makes its binding optional.
fn linked_loads(section: u32) {
    if given(params.x_0_at) && given(params.x_1_at) && given(params.x_2_at) && given(params.x_3_at)
        && given(params.x_4_at) && given(params.x_5_at) && given(params.x_6_at) {
        linked_set(0u, linked_input(0u, vec4u(), vec4u()));
    }
}

fn keep_formulas() {
    keep_steps();
    if given(params.y_0_at) && given(params.y_1_at) && given(params.y_2_at) && given(params.y_3_at) {
        linked_output(0u, vec4u(), vec4u(), linked_get(0u));
    }
}
