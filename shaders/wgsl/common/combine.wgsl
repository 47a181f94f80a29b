// Kinds of reduction. Each works on a pair, carried as bits.

#import common/scaled

const SUM = 0u;
// Of one float, with its exponent apart.
const PRODUCT = 1u;
const INTEGER_SUM = 2u;
const INTEGER_PRODUCT = 3u;
const MAXIMUM = 4u;
// The pair with the larger x, and of equals the one with the smaller y.
const FIRST_LARGEST = 5u;

fn combine(kind: u32, a: vec2u, b: vec2u) -> vec2u {
    switch kind {
        case SUM: { return bitcast<vec2u>(bitcast<vec2f>(a) + bitcast<vec2f>(b)); }
        case PRODUCT: { return scaled_product(a, b); }
        case INTEGER_SUM: { return a + b; }
        case INTEGER_PRODUCT: { return a * b; }
        case MAXIMUM: { return bitcast<vec2u>(max(bitcast<vec2f>(a), bitcast<vec2f>(b))); }
        default: { return select(a, b, b.x > a.x || (b.x == a.x && b.y < a.y)); }
    }
}
