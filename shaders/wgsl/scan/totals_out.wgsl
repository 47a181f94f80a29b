// A tensor of totals that is written, as [line][word][inner].

#import common/quads_out name=$name slot=$slot

fn store_totals_$name(line: u32, quad: Quad, own: Totals) {
    store_$name(origin_of_totals(line), quad, bitcast<vec4f>(low_words(own)));
    if has_exponents() { store_$name(origin_of_totals(line) + params.inner, quad, bitcast<vec4f>(high_words(own))); }
}
