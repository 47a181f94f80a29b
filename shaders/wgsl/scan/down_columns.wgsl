// Scans the middle axis of [outer, length, inner]. Neighbouring threads own neighbouring columns.

#if halves
enable f16;
#endif

#import scan/chunk
#import scan/monoid
#import scan/values

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let walk = start_walk(id);
    var total = state_before(walk, neutral());
    for (var first = walk.first; first < walk.end; first += IN_FLIGHT) {
        // Nothing is decoded until all loads are under way.
        var loaded: array<Totals, IN_FLIGHT>;
        for (var i = 0u; i < IN_FLIGHT; i++) {
            let line = line_of(walk, first + i);
            let quad = only_if(walk.columns, first + i < walk.end);
            if OF_SUMMARIES {
                loaded[i] = load_totals_x(line, quad);
            } else {
                loaded[i] = zipped(bitcast<vec4u>(load_values(line * params.inner, quad)), vec4u());
            }
        }
        for (var i = 0u; i < IN_FLIGHT; i++) {
            if first + i < walk.end {
                let before = total;
                if !OF_SUMMARIES { loaded[i] = totals_of(low_words(loaded[i])); }
                total = join_quads(total, loaded[i]);
                if !SUMMARISES { store(line_of(walk, first + i), walk.columns, before, total); }
            }
        }
    }
    if SUMMARISES { store_totals_y(summary_of(walk, walk.chunk), walk.columns, total); } else { leave_state(walk, total); }
}

fn store(line: u32, quad: Quad, before: Totals, through: Totals) {
    if OF_SUMMARIES {
        store_totals_y(line, quad, through);
    } else {
        store_values(line * params.inner, quad, bitcast<vec4f>(select(bits_of(through), bits_of(before), EXCLUSIVE)));
    }
}
