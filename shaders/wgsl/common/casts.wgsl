// From the bits of an element of any type to a float or a 64-bit integer.

#import common/dtype
#import common/float
#import common/long

fn bits_in(dtype: u32) -> u32 { return select(select(32u, 16u, dtype == F16), 8u, dtype == U8); }

fn is_float(dtype: u32) -> bool { return dtype == F32 || dtype == F16; }

fn as_float(dtype: u32, bits: vec2u) -> f32 {
    if dtype == F32 { return bitcast<f32>(bits.x); }
    if dtype == F16 { return from_f16_bits(bits.x); }
    let whole = widen(dtype, bits.x, bits.y);
    let size = long_abs(whole);
    // Keeps the top 32 bits, and whether any below them is set, so that it rounds only once.
    var rounded = f32(size.x);
    if size.y != 0u {
        let spare = countLeadingZeros(size.y);
        let top = (size.y << spare) | (size.x >> 1u >> (31u - spare)) | u32((size.x << spare) != 0u);
        rounded = ldexp(f32(top), i32(32u - spare));
    }
    return select(rounded, -rounded, is_negative(whole));
}

fn as_floats(dtype: u32, bits: vec4u) -> vec4f {
    return vec4f(as_float(dtype, bits.xx), as_float(dtype, bits.yy), as_float(dtype, bits.zz), as_float(dtype, bits.ww));
}

// Floats are cut toward zero.
fn as_integer(dtype: u32, bits: vec2u) -> Long {
    if !is_float(dtype) { return widen(dtype, bits.x, bits.y); }
    let value = trunc(as_float(dtype, bits));
    let high = floor(abs(value) * 0x1p-32f);
    let size = Long(u32(abs(value) - high * 0x1p32f), u32(high));
    return select(size, long_negate(size), value < 0.0);
}

fn converted(source: u32, destination: u32, bits: vec2u) -> vec2u {
    if source == destination { return bits; }
    if is_float(destination) { return vec2u(float_bits(destination, as_float(source, bits)), 0u); }
    return as_integer(source, bits);
}

fn float_bits(dtype: u32, value: f32) -> u32 { return select(bitcast<u32>(value), to_f16_bits(value), dtype == F16); }
