// Element types, as the host's `DType::code` numbers them.

const F32 = 0u;
const F16 = 1u;
const U8 = 2u;
const U32 = 3u;
const I32 = 4u;
const I64 = 5u;

// Integers of every type are compared as 64 bits: the low word, then the high one.
fn widen(dtype: u32, low: u32, high: u32) -> vec2u {
    if dtype == I64 { return vec2u(low, high); }
    return vec2u(low, select(0u, 0xffffffffu, dtype == I32 && bitcast<i32>(low) < 0));
}

// Negative values are out of range too, since their high word is set.
fn is_below(value: vec2u, limit: u32) -> bool { return value.y == 0u && value.x < limit; }
