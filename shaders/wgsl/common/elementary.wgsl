// Roots, logarithms and exponentials, with the results of IEEE 754 where Vulkan leaves them open.

#import common/float

const LN_2 = 0.6931471805599453;

// `y`, but for those of `x` that are special: negative ones give NaN, zeros `at_zero`, and infinity and NaN themselves.
fn on_positives(x: vec4f, y: vec4f, at_zero: u32) -> vec4f {
    let bits = bitcast<vec4u>(x);
    let special = select(bits, vec4u(NAN), bits > vec4u(INFINITY));
    return bitcast<vec4f>(select(select(bitcast<vec4u>(y), special, bits >= vec4u(INFINITY)), vec4u(at_zero), are_zero(x)));
}

// Vulkan lets a root be a few ulp off, which would take that of a whole square under its floor.
fn square_root(x: vec4f) -> vec4f {
    let root = sqrt(x);
    let whole = round(root);
    return on_positives(x, select(root, whole, (whole * whole == x) & (whole > vec4f())), 0u);
}

// log(1 + x), for x from -0.3 to 1, as the series of 2 atanh(s). A driver's logarithm is coarse near 1.
fn log_one_plus(x: vec4f) -> vec4f {
    let s = x / (2.0 + x);
    let q = s * s;
    return 2.0 * s * (1.0 + q * (1.0 / 3.0 + q * (1.0 / 5.0 + q * (1.0 / 7.0 + q * (1.0 / 9.0 + q * (1.0 / 11.0 + q / 13.0))))));
}

// Of the size of a float: the nearest power of two, and the natural logarithm of what is left.
struct Logarithm {
    exponent: vec4f,
    of_digits: vec4f,
}

fn split_logarithm(x: vec4f) -> Logarithm {
    let size = bitcast<vec4u>(x) & vec4u(~SIGN);
    let is_subnormal = size < vec4u(0x800000u);
    let bits = bitcast<vec4i>(select(size, bitcast<vec4u>(vec4f(size)), is_subnormal));
    let exponent = (bits - bitcast<i32>(0.70710677f)) >> vec4u(23u);
    let digits = bitcast<vec4f>(bits - (exponent << vec4u(23u)));
    return Logarithm(vec4f(exponent - select(vec4i(), vec4i(149), is_subnormal)), log_one_plus(digits - 1.0));
}

fn logarithm(x: vec4f) -> vec4f {
    let parts = split_logarithm(x);
    return on_positives(x, fma(parts.exponent, vec4f(LN_2), parts.of_digits), SIGN | INFINITY);
}

// 2 to the power of `whole + rest`, where the first is an integer. It overflows and underflows cleanly.
fn power_of_sum(whole: vec4f, rest: vec4f) -> vec4f {
    let carry = round(clamp(rest, vec4f(-1e6), vec4f(1e6)));
    let exponent = vec4i(clamp(whole + carry, vec4f(-250.0), vec4f(250.0)));
    let bits = bitcast<vec4i>(exp2(clamp(rest - carry, vec4f(-1.0), vec4f(1.0))));
    let field = (bits >> vec4u(23u)) + exponent;
    let normal = select(vec4i(), bits + (exponent << vec4u(23u)), field > vec4i());
    return bitcast<vec4f>(select(normal, vec4i(i32(INFINITY)), field > vec4i(254)));
}

fn exponential(x: vec4f) -> vec4f { return unless_nan(x, power_of_sum(vec4f(), clamp(x, vec4f(-200.0), vec4f(200.0)) / LN_2)); }
