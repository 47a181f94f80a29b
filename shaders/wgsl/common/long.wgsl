// Signed integers of 64 bits, which wrap: the low word, then the high one.

alias Long = vec2u;

fn is_negative(a: Long) -> bool { return a.y >= 0x80000000u; }

fn long_add(a: Long, b: Long) -> Long { return a + b + Long(0u, u32(a.x + b.x < a.x)); }

fn long_negate(a: Long) -> Long { return long_add(~a, Long(1u, 0u)); }

fn long_abs(a: Long) -> Long { return select(a, long_negate(a), is_negative(a)); }

fn unsigned_less(a: Long, b: Long) -> bool { return a.y < b.y || (a.y == b.y && a.x < b.x); }

fn long_less(a: Long, b: Long) -> bool { return unsigned_less(a ^ Long(0u, 0x80000000u), b ^ Long(0u, 0x80000000u)); }

fn long_multiply(a: Long, b: Long) -> Long {
    let left = vec2u(a.x & 0xffffu, a.x >> 16u);
    let right = vec2u(b.x & 0xffffu, b.x >> 16u);
    let lower = left.y * right.x + ((left.x * right.x) >> 16u);
    let upper = left.x * right.y + (lower & 0xffffu);
    return Long(a.x * b.x, left.y * right.y + (lower >> 16u) + (upper >> 16u) + a.x * b.y + a.y * b.x);
}

// The quotient, cut toward zero, then the remainder. Both are zero if `b` is.
fn long_divide(a: Long, b: Long) -> vec4u {
    if all(b == Long()) { return vec4u(); }
    let divisor = long_abs(b);
    var quotient = long_abs(a);
    var rest = Long();
    if (quotient.y | divisor.y) == 0u {
        rest.x = quotient.x % divisor.x;
        quotient.x /= divisor.x;
    } else {
        for (var bits = 64u; bits != 0u; bits--) {
            rest = long_add(rest, rest) + Long(quotient.y >> 31u, 0u);
            let fits = !unsigned_less(rest, divisor);
            quotient = long_add(quotient, quotient) + Long(u32(fits), 0u);
            if fits { rest = long_add(rest, long_negate(divisor)); }
        }
    }
    return vec4u(select(quotient, long_negate(quotient), is_negative(a ^ b)), select(rest, long_negate(rest), is_negative(a)));
}

// A negative power is cut toward zero, so only those of 1 and -1 are left.
fn long_power(base: Long, exponent: Long) -> Long {
    if is_negative(exponent) && any(long_abs(base) != Long(1u, 0u)) { return Long(); }
    var power = Long(1u, 0u);
    var square = base;
    for (var rest = exponent; any(rest != Long()); rest = (rest >> Long(1u)) | Long(rest.y << 31u, 0u)) {
        if (rest.x & 1u) == 1u { power = long_multiply(power, square); }
        square = long_multiply(square, square);
    }
    return power;
}
