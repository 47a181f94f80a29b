// What a scan accumulates. Values of every type travel as bits.

#import common/combine
#import scan/totals

// SUM, PRODUCT, INTEGER_SUM or INTEGER_PRODUCT.
override KIND: u32;
override EXCLUSIVE: bool;
override REVERSE: bool;

fn has_exponents() -> bool { return KIND == PRODUCT; }

fn neutral() -> Total {
    return select(Total(u32(KIND == INTEGER_PRODUCT), 0u), Total(bitcast<u32>(1.0f), EXPONENT_BIAS), KIND == PRODUCT);
}

// A second word that is known to be zero costs nothing.
fn trimmed(total: Total) -> Total { return Total(total.x, select(0u, total.y, has_exponents())); }

fn join(a: Total, b: Total) -> Total { return trimmed(combine(KIND, a, b)); }

fn join_quads(a: Totals, b: Totals) -> Totals {
    return Totals(join(a[0], b[0]), join(a[1], b[1]), join(a[2], b[2]), join(a[3], b[3]));
}
