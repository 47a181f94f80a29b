// Computes an expression for each element of `y`, or for four neighbours if WIDE.
//
// Its steps are linked in. A thread writes only what it has read, so `y` may be an input.

#aliased
#import common/elements_out name=y slot=8
#import elementwise/input name=x_0 slot=0
#import elementwise/input name=x_1 slot=1
#import elementwise/input name=x_2 slot=2
#import elementwise/input name=x_3 slot=3
#import elementwise/input name=x_4 slot=4
#import elementwise/input name=x_5 slot=5
#import elementwise/input name=x_6 slot=6
#import elementwise/input name=x_7 slot=7
#import elementwise/steps
#import common/views

const THREADS = 256u;
const MOST_INPUTS = 8u;

// A source is a type with these flags. A position has no memory: its value is its offset plus a word,
// whose number is the second byte.
const TYPE_BITS = 7u;
const AS_INTEGER = 8u;
const IS_POSITION = 16u;
// Along the innermost axis.
const REPEATS = 32u;

override INPUTS: u32;
override SOURCES: array<u32, 8>;
override Y_TYPE: u32;
override RESULT_IS_INTEGER: bool;
override WIDE: bool;

var<private> values: array<vec4u, MOST_INPUTS>;
var<private> result: vec4u;

fn constant_word(at: u32) -> u32 { return own_word(INPUTS + 1u, at); }

fn linked_source(slot: u32) -> vec4u { return values[slot]; }

// Numbers are push constants, so that other numbers need no other pipeline.
fn linked_words(low: u32, high: vec4u) -> vec4u { return vec2u(constant_word(low), constant_word(high.x)).xyxy; }

fn linked_result(unused: u32, value: vec4u) { result = value; }

fn linked_steps(section: u32) {
    keep_steps();
    linked_result(0u, linked_words(0u, linked_source(0u)));
}

// Only a truth goes into integers as a float.
fn stored(bits: u32) -> u32 { return select(u32(bits != 0u), float_bits(Y_TYPE, bitcast<f32>(bits)), is_float(Y_TYPE)); }

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let item = flat_thread(id) * select(1u, 4u, WIDE);
    if item >= params.count { return; }
    walk_to(item);
    take_x_0(); take_x_1(); take_x_2(); take_x_3(); take_x_4(); take_x_5(); take_x_6(); take_x_7();
    linked_steps(0u);
    if WIDE {
        store_quad_y(Y_TYPE, offset_in(0u), vec4u(stored(result.x), stored(result.y), stored(result.z), stored(result.w)));
    } else {
        store_y(Y_TYPE, offset_in(0u), select(vec2u(stored(result.x), 0u), result.xy, RESULT_IS_INTEGER));
    }
}
