// The steps of an expression whose operands are integers.

#import common/casts
#import elementwise/functions

fn truth_bits(holds: bool) -> vec2u { return vec2u(bitcast<u32>(f32(holds))); }

fn on_integers(kind: u32, a: Long, b: Long, c: Long) -> vec2u {
    if kind >= DIVIDE && kind <= MODULO {
        let parts = long_divide(a, b);
        let wraps = kind == MODULO && any(parts.zw != Long()) && is_negative(a ^ b);
        return select(long_add(parts.zw, select(Long(), b, wraps)), parts.xy, kind == DIVIDE);
    }
    switch kind {
        case POWER: { return long_power(a, b); }
        case ADD: { return long_add(a, b); }
        case SUBTRACT: { return long_add(a, long_negate(b)); }
        case MULTIPLY: { return long_multiply(a, b); }
        case MINIMUM_OF: { return select(a, b, long_less(b, a)); }
        case MAXIMUM_OF: { return select(a, b, long_less(a, b)); }
        case EQUAL: { return truth_bits(all(a == b)); }
        case LESS: { return truth_bits(long_less(a, b)); }
        case LESS_OR_EQUAL: { return truth_bits(!long_less(b, a)); }
        case NEGATE: { return long_negate(a); }
        case SIGN_OF: { return select(Long(u32(any(a != Long())), 0u), ~Long(), is_negative(a)); }
        case IS_NOT_ZERO: { return truth_bits(any(a != Long())); }
        case CONVERT: { return vec2u(bitcast<u32>(as_float(I64, a))); }
        case WRAP: { return widen(b.x, extractBits(a.x, 0u, bits_in(b.x)), a.y); }
        default: { return select(c, b, a.x != 0u); }
    }
}
