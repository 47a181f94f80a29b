// Computes an expression for each element of `y`, or for four neighbours if WIDE.
//
// The expression is a list of steps in specialisation constants, so a driver that unrolls the loop
// over them is left with their arithmetic alone. A value is four floats, or one 64-bit integer. A truth
// is a float, 0 or 1. A thread writes only what it has read, so `y` may be an input.

#aliased
#import common/curves
#import common/elements_out name=y slot=8
#import elementwise/floats
#import elementwise/input name=x_0 slot=0
#import elementwise/input name=x_1 slot=1
#import elementwise/input name=x_2 slot=2
#import elementwise/input name=x_3 slot=3
#import elementwise/input name=x_4 slot=4
#import elementwise/input name=x_5 slot=5
#import elementwise/input name=x_6 slot=6
#import elementwise/input name=x_7 slot=7
#import elementwise/integers
#import common/views

const THREADS = 256u;
const MOST_INPUTS = 8u;
const MOST_STEPS = 32u;

// A source is a type with these flags. A position has no memory: its value is its offset plus a word,
// whose number is the second byte.
const TYPE_BITS = 7u;
const AS_INTEGER = 8u;
const IS_POSITION = 16u;
// Along the innermost axis.
const REPEATS = 32u;

// The families of steps. A step's bytes are its family plus its function, and then three operands.
const FAMILY_BITS = 0xe0u;
const ON_FLOATS = 0x00u;
const ON_INTEGERS = 0x20u;
// The last operand is the first of the curve's two words.
const CURVE = 0x40u;
const CURVE_GRADIENT = 0x60u;
// The operands are its low and its high word.
const CONSTANT = 0x80u;

override INPUTS: u32;
override SOURCES: array<u32, 8>;
override STEP_COUNT: u32;
override STEPS: array<u32, 32>;
// A bit for each family that is used. A driver can drop the others before it unrolls.
override FAMILIES: u32;
override Y_TYPE: u32;
override RESULT_IS_INTEGER: bool;
override WIDE: bool;

override VALUES = INPUTS + STEP_COUNT;

var<private> values: array<vec4u, VALUES>;

fn is_of(family: u32, step: u32) -> bool { return ((FAMILIES >> (family >> 5u)) & 1u) == 1u && (step & FAMILY_BITS) == family; }

fn constant_word(at: u32) -> u32 { return own_word(INPUTS + 1u, at); }

fn take_step(step: u32) -> vec4u {
    let operands = (vec3u(step) >> vec3u(8u, 16u, 24u)) & vec3u(0xffu);
    let kind = step & 0xffu & ~FAMILY_BITS;
    if is_of(CONSTANT, step) { return vec2u(constant_word(operands.x), constant_word(operands.y)).xyxy; }
    let a = values[operands.x];
    let b = values[operands.y];
    if is_of(ON_FLOATS, step) { return on_floats(kind, a, b, values[operands.z]); }
    if is_of(ON_INTEGERS, step) { return on_integers(kind, a.xy, b.xy, values[operands.z].xy).xyxy; }
    let curve = Curve(kind, bitcast<f32>(constant_word(operands.z)), bitcast<f32>(constant_word(operands.z + 1u)));
    if is_of(CURVE, step) { return bitcast<vec4u>(curve_at(curve, bitcast<vec4f>(a))); }
    if is_of(CURVE_GRADIENT, step) { return bitcast<vec4u>(curve_gradient(curve, bitcast<vec4f>(a), bitcast<vec4f>(b))); }
    return vec4u();
}

// Only a truth goes into integers as a float.
fn stored(bits: u32) -> u32 { return select(u32(bits != 0u), float_bits(Y_TYPE, bitcast<f32>(bits)), is_float(Y_TYPE)); }

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let item = flat_thread(id) * select(1u, 4u, WIDE);
    if item >= params.count { return; }
    walk_to(item);
    take_x_0(); take_x_1(); take_x_2(); take_x_3(); take_x_4(); take_x_5(); take_x_6(); take_x_7();
    var steps = STEPS;
    for (var i = 0u; i < STEP_COUNT; i++) { values[INPUTS + i] = take_step(steps[i]); }

    let result = values[VALUES - 1u];
    if WIDE {
        store_quad_y(Y_TYPE, offset_in(0u), vec4u(stored(result.x), stored(result.y), stored(result.z), stored(result.w)));
    } else {
        store_y(Y_TYPE, offset_in(0u), select(vec2u(stored(result.x), 0u), result.xy, RESULT_IS_INTEGER));
    }
}
