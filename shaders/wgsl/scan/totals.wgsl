// What a scan carries: a value's bits, and for a product of floats its exponent.

#import common/scaled

alias Total = vec2u;
alias Totals = array<Total, 4>;

fn four(total: Total) -> Totals { return Totals(total, total, total, total); }

fn zipped(low: vec4u, high: vec4u) -> Totals {
    return Totals(Total(low.x, high.x), Total(low.y, high.y), Total(low.z, high.z), Total(low.w, high.w));
}

fn low_words(own: Totals) -> vec4u { return vec4u(own[0].x, own[1].x, own[2].x, own[3].x); }

fn high_words(own: Totals) -> vec4u { return vec4u(own[0].y, own[1].y, own[2].y, own[3].y); }

fn totals_of(bits: vec4u) -> Totals {
    if has_exponents() { return Totals(scaled(bits.x), scaled(bits.y), scaled(bits.z), scaled(bits.w)); }
    return zipped(bits, vec4u());
}

fn bits_of(own: Totals) -> vec4u {
    if has_exponents() { return vec4u(unscaled(own[0]), unscaled(own[1]), unscaled(own[2]), unscaled(own[3])); }
    return low_words(own);
}
