// One step of an expression. A value is four floats, or one 64-bit integer. A truth is a float, 0 or 1.
//
// The kernel has `values`, which the operands are places in, and `constant_word`.

#import common/curves
#import elementwise/floats
#import elementwise/integers

// The families of steps. A step's bytes are its family plus its function, and then three operands.
const FAMILY_BITS = 0xe0u;
const ON_FLOATS = 0x00u;
const ON_INTEGERS = 0x20u;
// The last operand is the first of the curve's two words.
const CURVE = 0x40u;
const CURVE_GRADIENT = 0x60u;
// The operands are its low and its high word.
const CONSTANT = 0x80u;

// A bit for each family that is used. A driver can drop the others before it unrolls.
override FAMILIES: u32;

fn is_of(family: u32, step: u32) -> bool { return ((FAMILIES >> (family >> 5u)) & 1u) == 1u && (step & FAMILY_BITS) == family; }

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
