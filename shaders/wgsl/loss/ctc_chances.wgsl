// What the kernels of CTC share.
//
// The chance of a path soon falls under any float, and its logarithm would keep only a few digits of
// it. So a chance is its digits and a whole exponent of two, both as floats.

#import common/elementary
#import vkseq/launch

alias Chance = vec2f;

const NEVER = Chance(0.0, -1e30);
const CERTAIN = Chance(1.0, 0.0);

// As `labels.wgsl` leaves it: the class, the next label of that class or ABSENT, and whether it is the first.
alias Label = vec4u;
// Its steps, its labels, and 1 if any of that was bad.
alias Row = vec4u;

fn times_two_to(digits: f32, exponent: f32) -> f32 { return digits * bitcast<f32>(u32(clamp(exponent + 127.0, 0.0, 254.0)) << 23u); }

fn either(a: Chance, b: Chance) -> Chance {
    let exponent = max(a.y, b.y);
    return Chance(times_two_to(a.x, a.y - exponent) + times_two_to(b.x, b.y - exponent), exponent);
}

// With digits from 1 to 2, unless they are zero or NaN.
fn both(a: Chance, b: Chance) -> Chance {
    let bits = bitcast<u32>(a.x * b.x);
    let normal = Chance(bitcast<f32>((bits & 0x7fffffu) | 0x3f800000u), a.y + b.y + f32(bits >> 23u) - 127.0);
    return select(select(normal, Chance(a.x * b.x, 0.0), bits >= INFINITY), NEVER, bits < 0x800000u);
}

fn from_logarithm(logarithm: f32) -> Chance {
    if is_nan(logarithm) { return Chance(logarithm, 0.0); }
    let power = max(logarithm, -1e20) / LN_2;
    return select(Chance(exp2(power - floor(power)), floor(power)), NEVER, !is_finite(logarithm));
}
