// A tensor of totals that is read, as [line][word][inner].

#import common/quads_in name=$name slot=$slot

fn load_totals_$name(line: u32, quad: Quad) -> Totals {
    var exponents = vec4f();
    if has_exponents() { exponents = load_$name(origin_of_totals(line) + params.inner, quad); }
    return zipped(bitcast<vec4u>(load_$name(origin_of_totals(line), quad)), bitcast<vec4u>(exponents));
}
