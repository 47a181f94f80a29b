// Special values are tested by their bits, because drivers may assume that floats are finite.

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;
const NAN = 0x7fc00000u;

fn is_nan(x: f32) -> bool { return (bitcast<u32>(x) & ~SIGN) > INFINITY; }

fn is_finite(x: f32) -> bool { return (bitcast<u32>(x) & ~SIGN) < INFINITY; }

// Rounds to the nearest f16, ties to even. The rounding of `pack2x16float` is up to the driver.
fn to_f16_bits(x: f32) -> u32 {
    let sign = (bitcast<u32>(x) & SIGN) >> 16u;
    let size = bitcast<u32>(x) & ~SIGN;
    if size > INFINITY { return sign | 0x7e00u; }
    if size >= 0x47800000u { return sign | 0x7c00u; }
    if size < 0x38800000u { return sign | u32(round(bitcast<f32>(size) * 0x1p24f)); }
    return sign | ((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u);
}

// Keeps subnormal values, which `unpack2x16float` may flush to zero.
fn from_f16_bits(bits: u32) -> f32 {
    let subnormal = bitcast<f32>(((bits & 0x8000u) << 16u) | bitcast<u32>(f32(bits & 0x3ffu) * 0x1p-24f));
    return select(unpack2x16float(bits).x, subnormal, (bits & 0x7c00u) == 0u);
}

fn are_nan(x: vec4f) -> vec4<bool> { return (bitcast<vec4u>(x) & vec4u(~SIGN)) > vec4u(INFINITY); }

// `min`, `max`, `exp`, `log` and comparisons may lose a NaN.
fn unless_nan(x: vec4f, y: vec4f) -> vec4f { return select(y, x, are_nan(x)); }

fn exp_or_nan(x: vec4f) -> vec4f { return unless_nan(x, exp(x)); }

fn are_zero(x: vec4f) -> vec4<bool> { return (bitcast<vec4u>(x) & vec4u(~SIGN)) == vec4u(); }

// False for NaN, so that a ReLU passes it on and a diverged run shows.
fn are_at_most_zero(x: vec4f) -> vec4<bool> { return (bitcast<vec4i>(x) <= vec4i()) & !are_nan(x); }

// Orders the bits of floats as unsigned numbers above zero, with both zeros equal and NaN the largest.
fn sort_key(bits: u32) -> u32 {
    let size = bits & ~SIGN;
    if size > INFINITY { return 0xffffffffu; }
    return select(SIGN + size, SIGN - size, bits >= SIGN);
}
