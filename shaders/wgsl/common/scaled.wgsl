// Floats with their exponent apart, so that a part of a product neither overflows nor underflows.
// x has the bits of the digits, which lie between 1 and 2 unless they are zero, infinite or NaN. y is
// the exponent plus EXPONENT_BIAS.

const EXPONENT_BIAS = 0x100000u;

// From digits of any normal size. Zero gets the lowest exponent, so that a sum takes the other's.
fn rescaled(digits: f32, exponent: u32) -> vec2u {
    let bits = bitcast<u32>(digits);
    let field = (bits >> 23u) & 0xffu;
    let moved = bitcast<u32>(clamp(bitcast<i32>(exponent + field - 127u), 0, 2 * i32(EXPONENT_BIAS)));
    let special = vec2u(bits, select(EXPONENT_BIAS, 0u, field == 0u));
    return select(vec2u((bits & 0x807fffffu) | 0x3f800000u, moved), special, field == 0u || field == 0xffu);
}

// A subnormal value is read by its bits, since a device may take it for zero.
fn scaled(bits: u32) -> vec2u {
    let is_subnormal = (bits & 0x7f800000u) == 0u;
    let widened = (bits & 0x80000000u) | bitcast<u32>(f32(bits & 0x7fffffu));
    return rescaled(bitcast<f32>(select(bits, widened, is_subnormal)), EXPONENT_BIAS - select(0u, 149u, is_subnormal));
}

fn power_of_two(exponent: i32) -> f32 { return bitcast<f32>((exponent + 127) << 23u); }

fn unscaled(value: vec2u) -> u32 {
    let exponent = clamp(bitcast<i32>(value.y - EXPONENT_BIAS), -252, 254);
    return bitcast<u32>(bitcast<f32>(value.x) * power_of_two(exponent >> 1u) * power_of_two(exponent - (exponent >> 1u)));
}

fn scaled_product(a: vec2u, b: vec2u) -> vec2u {
    return rescaled(bitcast<f32>(a.x) * bitcast<f32>(b.x), a.y + b.y - EXPONENT_BIAS);
}

fn scaled_sum(a: vec2u, b: vec2u) -> vec2u {
    let exponent = max(a.y, b.y);
    let shifts = max(bitcast<vec2i>(vec2u(a.y, b.y) - exponent), vec2i(-100));
    return rescaled(bitcast<f32>(a.x) * power_of_two(shifts.x) + bitcast<f32>(b.x) * power_of_two(shifts.y), exponent);
}
