// The steps of an expression whose operands are floats.

#import common/casts
#import common/curves
#import elementwise/functions

fn are_infinite(x: vec4f) -> vec4<bool> { return (bitcast<vec4u>(x) & vec4u(~SIGN)) == vec4u(INFINITY); }

fn signs_of(x: vec4f) -> vec4u { return bitcast<vec4u>(x) & vec4u(SIGN); }

fn with_signs(x: vec4f, signs: vec4u) -> vec4f { return bitcast<vec4f>((bitcast<vec4u>(x) & vec4u(~SIGN)) | signs); }

fn all_bits(bits: u32) -> vec4f { return bitcast<vec4f>(vec4u(bits)); }

fn digits_of(x: vec4f) -> vec4u { return (bitcast<vec4u>(x) & vec4u(0x7fffffu)) | vec4u(0x800000u); }

fn exponents_of(x: vec4f) -> vec4u { return (bitcast<vec4u>(x) >> vec4u(23u)) & vec4u(0xffu); }

// A driver may multiply by the reciprocal, which would make 41 / 41 a little less than 1, and lose
// that of a very large divisor. The remainder says what the first guess missed. It is taken in
// integers, whose high bits cancel, because Vulkan does not promise that `fma` is fused.
fn quotient(a: vec4f, b: vec4f) -> vec4f {
    let scale = select(vec4f(1.0), vec4f(0.25), abs(b) > vec4f(0x1p125f));
    let guess = (a * scale) / (b * scale);
    let shift = exponents_of(a) + 150u - exponents_of(b) - exponents_of(guess);
    let rest = bitcast<vec4i>((digits_of(a) << (shift & vec4u(31u))) - digits_of(guess) * digits_of(b));
    let digits = vec4f(digits_of(guess)) + vec4f(rest) / vec4f(digits_of(b));
    let mended = digits * 0x1p-23f * bitcast<vec4f>(bitcast<vec4u>(guess) & vec4u(SIGN | INFINITY));
    let least = min(min(exponents_of(a), exponents_of(b)), exponents_of(guess));
    return select(mended, guess, (least == vec4u()) | (exponents_of(guess) == vec4u(0xffu)));
}

// Exact: the long division of the digits, eight bits at a time.
fn exact_remainder(a: f32, b: f32) -> f32 {
    let sizes = bitcast<vec2u>(vec2f(a, b)) & vec2u(~SIGN);
    if sizes.x >= INFINITY || sizes.y > INFINITY || sizes.y < 0x800000u { return bitcast<f32>(sizes.x | NAN); }
    if sizes.x < sizes.y { return a; }
    let digits = (sizes & vec2u(0x7fffffu)) | vec2u(0x800000u);
    var rest = digits.x % digits.y;
    for (var shift = (sizes.x >> 23u) - (sizes.y >> 23u); shift != 0u; shift -= min(shift, 8u)) { rest = (rest << min(shift, 8u)) % digits.y; }
    return bitcast<f32>(bitcast<u32>(ldexp(f32(rest) * 0x1p-23f, i32(sizes.y >> 23u) - 127)) | (bitcast<u32>(a) & SIGN));
}

fn remainder_of(a: vec4f, b: vec4f, follows_divisor: bool) -> vec4f {
    let rest = vec4f(exact_remainder(a.x, b.x), exact_remainder(a.y, b.y), exact_remainder(a.z, b.z), exact_remainder(a.w, b.w));
    if !follows_divisor { return rest; }
    return select(select(rest, rest + b, signs_of(a) != signs_of(b)), with_signs(rest, signs_of(b)), are_zero(rest));
}

// Small whole powers are products, and so exact where they can be.
fn power_of_size(a: vec4f, b: vec4f) -> vec4f {
    var product = vec4f(1.0);
    var square = select(abs(a), quotient(vec4f(1.0), abs(a)), b < vec4f());
    for (var bit = 0u; bit < 4u; bit++) {
        product = select(product, product * square, (vec4u(min(abs(b), vec4f(16.0))) & vec4u(1u << bit)) != vec4u());
        square *= square;
    }
    // The exponent's share is taken apart, in two halves of `b` whose products are exact.
    let parts = split_logarithm(a);
    let tame = clamp(b, vec4f(-0x1p40f), vec4f(0x1p40f));
    let upper = bitcast<vec4f>(bitcast<vec4u>(tame) & vec4u(0xfffff000u));
    let lower = tame - upper;
    let whole = round(upper * parts.exponent);
    var power = power_of_sum(whole, (upper * parts.exponent - whole) + (lower * parts.exponent + tame * parts.of_digits / LN_2));
    let limit = select(vec4f(), all_bits(INFINITY), (abs(a) > vec4f(1.0)) == (b > vec4f()));
    let is_far = abs(tame * (parts.exponent + parts.of_digits / LN_2)) > vec4f(200.0);
    power = select(power, limit, is_far | are_zero(a) | are_infinite(a));
    return select(power, product, (abs(b) < vec4f(16.0)) & (b == floor(b)));
}

fn raised(a: vec4f, b: vec4f) -> vec4f {
    let is_whole = b == floor(b);
    let is_odd = is_whole & (0.5 * b != floor(0.5 * b));
    let power = with_signs(power_of_size(a, b), select(vec4u(), signs_of(a), is_odd));
    let has_none = are_nan(a) | are_nan(b) | ((a < vec4f()) & !is_whole & !are_infinite(a));
    let is_one = are_zero(b) | (bitcast<vec4u>(a) == vec4u(bitcast<u32>(1.0f)));
    return select(select(power, all_bits(NAN), has_none), vec4f(1.0), is_one);
}

// Vulkan's own may be off by 4096 ulp. The argument is brought under tan(pi / 8) for the series.
fn arc_tangent(x: vec4f) -> vec4f {
    let size = min(abs(x), vec4f(1e30));
    let is_high = size > vec4f(2.4142135);
    let is_middle = size > vec4f(0.41421357);
    let t = select(select(size, (size - 1.0) / (size + 1.0), is_middle), -1.0 / size, is_high);
    let s = t * t;
    let series = t - t * s * (1.0 / 3.0 - s * (1.0 / 5.0 - s * (1.0 / 7.0 - s * (1.0 / 9.0 - s * (1.0 / 11.0 - s * (1.0 / 13.0 - s / 15.0))))));
    return unless_nan(x, with_signs(series + select(select(vec4f(), vec4f(TAU / 8.0), is_middle), vec4f(TAU / 4.0), is_high), signs_of(x)));
}

// The angle of the point (x, y). The signs of zeros count, as in C.
fn angle_of(y: vec4f, x: vec4f) -> vec4f {
    let is_steep = abs(y) > abs(x);
    let ratio = quotient(min(abs(x), abs(y)), max(abs(x), abs(y)));
    let slope = select(select(ratio, vec4f(1.0), are_infinite(x) & are_infinite(y)), vec4f(), are_zero(x) | are_zero(y));
    let acute = arc_tangent(slope);
    let right = select(acute, TAU / 4.0 - acute, is_steep);
    return unless_nan(x, unless_nan(y, with_signs(select(right, TAU / 2.0 - right, signs_of(x) != vec4u()), signs_of(y))));
}

fn rounded_to_bf16(x: vec4f) -> vec4f {
    let bits = bitcast<vec4u>(x);
    return unless_nan(x, bitcast<vec4f>((bits + 0x7fffu + ((bits >> vec4u(16u)) & vec4u(1u))) & vec4u(0xffff0000u)));
}

fn error_function(x: vec4f) -> vec4f {
    let s = x * x;
    let series = 1.1283791671 * x * (1.0 - s * (1.0 / 3.0 - s * (1.0 / 10.0 - s * (1.0 / 42.0 - s * (1.0 / 216.0 - s / 1320.0)))));
    let far = with_signs(1.0 - 2.0 * normal_cdf(-1.4142135624 * min(abs(x), vec4f(10.0))), signs_of(x));
    return unless_nan(x, select(far, series, abs(x) < vec4f(0.5)));
}

fn plain_function(kind: u32, a: vec4f, b: vec4f) -> vec4f {
    let are_numbers = !(are_nan(a) | are_nan(b));
    switch kind {
        case ADD: { return a + b; }
        case SUBTRACT: { return a - b; }
        case MULTIPLY: { return a * b; }
        case MINIMUM_OF: { return unless_nan(a, unless_nan(b, min(a, b))); }
        case MAXIMUM_OF: { return unless_nan(a, unless_nan(b, max(a, b))); }
        case EQUAL: { return vec4f(are_numbers & (a == b)); }
        case LESS: { return vec4f(are_numbers & (a < b)); }
        case LESS_OR_EQUAL: { return vec4f(are_numbers & (a <= b)); }
        case NEGATE: { return with_signs(a, signs_of(a) ^ vec4u(SIGN)); }
        default: { return vec4f(!are_zero(a)); }
    }
}

fn long_function(kind: u32, a: vec4f, b: vec4f) -> vec4f {
    switch kind {
        case DIVIDE: { return quotient(a, b); }
        case REMAINDER, MODULO: { return remainder_of(a, b, kind == MODULO); }
        case POWER: { return raised(a, b); }
        case SIGN_OF: { return unless_nan(a, select(with_signs(vec4f(1.0), signs_of(a)), vec4f(), are_zero(a))); }
        case COSINE: { return wave(a, 0u); }
        case ARC_TANGENT: { return arc_tangent(a); }
        case ANGLE: { return angle_of(a, b); }
        case ROUND_TO_BF16: { return rounded_to_bf16(a); }
        case ERROR_FUNCTION: { return error_function(a); }
        case INVERSE_ROOT: { return unless_nan(a, inverseSqrt(a)); }
        case FLOOR: { return floor(a); }
        case CEILING: { return ceil(a); }
        case ROUND: { return round(a); }
        case IS_NAN: { return vec4f(are_nan(a)); }
        case IS_INFINITE: { return vec4f(are_infinite(a)); }
        default: { return as_floats(F16, vec4u(to_f16_bits(a.x), to_f16_bits(a.y), to_f16_bits(a.z), to_f16_bits(a.w))); }
    }
}
