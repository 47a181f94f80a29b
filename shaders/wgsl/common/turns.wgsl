// Sine and cosine. Vulkan bounds the error of its own only up to pi, and only in absolute terms.

#import common/float
#import common/long

const TAU = 6.283185307179586;

// The cosine and the sine of so many quarter turns, plus an angle of at most an eighth.
fn on_circle(quarters: u32, angle: f32) -> vec2f {
    let s = angle * angle;
    let sine = angle + angle * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s / 362880.0)));
    let cosine = 1.0 + s * (-0.5 + s * (1.0 / 24.0 + s * (-1.0 / 720.0 + s * (1.0 / 40320.0 - s / 3628800.0))));
    let turned = select(vec2f(cosine, sine), vec2f(-sine, cosine), (quarters & 1u) == 1u);
    return select(turned, -turned, (quarters & 2u) == 2u);
}

// The bits of 1 / TAU, with a word before the point.
const TURNS_OF_A_RADIAN = array(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);

// Of any float. Its digits times the 64 bits of 1 / TAU that matter at its exponent give the fraction
// of a turn, since whole turns wrap away (Payne and Hanek).
fn cosine_and_sine(x: f32) -> vec2f {
    let size = bitcast<u32>(x) & ~SIGN;
    let first = max(size >> 23u, 118u) - 118u;
    let words = vec3u(TURNS_OF_A_RADIAN[first / 32u], TURNS_OF_A_RADIAN[first / 32u + 1u], TURNS_OF_A_RADIAN[first / 32u + 2u]);
    let window = (words.yx << vec2u(first % 32u)) | (words.zy >> vec2u(1u) >> vec2u(31u - first % 32u));
    let turn = long_multiply(Long((size & 0x7fffffu) | 0x800000u, 0u), window);
    let quarters = (turn.y + (1u << 29u)) >> 30u;
    let rest = Long(turn.x, turn.y - (quarters << 30u));
    let angle = dot(vec2f(long_abs(rest)), vec2f(0x1p-64f, 0x1p-32f)) * select(TAU, -TAU, is_negative(rest));
    let is_small = size < bitcast<u32>(0.75f);
    let point = on_circle(select(quarters, 0u, is_small), select(angle, abs(x), is_small));
    let bits = bitcast<vec2u>(point) ^ vec2u(0u, bitcast<u32>(x) & SIGN);
    return bitcast<vec2f>(select(vec2u(NAN), bits, size < INFINITY));
}

// Of each element: the cosine if `part` is 0, and the sine if it is 1.
fn wave(x: vec4f, part: u32) -> vec4f {
    return vec4f(cosine_and_sine(x.x)[part], cosine_and_sine(x.y)[part], cosine_and_sine(x.z)[part], cosine_and_sine(x.w)[part]);
}
