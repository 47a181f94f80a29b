// Scans the middle axis of [outer, length, inner]. Neighbouring threads own neighbouring columns.

#import common/quads_in name=x slot=0
#import common/quads_in name=carries slot=1
#import common/quads_out name=y slot=2
#import scan/chunk
#import scan/monoid

struct Params {
    x_at: u32,
    carries_at: u32,
    y_at: u32,
    outer: u32,
    length: u32,
    inner: u32,
    chunk: u32,
}
var<immediate> params: Params;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let walk = start_walk(id);
    var total = vec4u(neutral());
    if given(params.carries_at) && walk.chunk > 0u {
        total = bitcast<vec4u>(load_carries(summary_of(walk, walk.chunk - 1u), walk.columns));
    }
    for (var first = walk.first; first < walk.end; first += IN_FLIGHT) {
        var values: array<vec4f, IN_FLIGHT>;
        for (var i = 0u; i < IN_FLIGHT; i++) {
            values[i] = load_x(origin_of(walk, first + i), only_if(walk.columns, first + i < walk.end));
        }
        for (var i = 0u; i < IN_FLIGHT; i++) {
            if first + i < walk.end {
                let before = total;
                total = join_quads(total, bitcast<vec4u>(values[i]));
                let results = bitcast<vec4f>(select(total, before, EXCLUSIVE));
                if !SUMMARISES { store_y(origin_of(walk, first + i), walk.columns, results); }
            }
        }
    }
    if SUMMARISES { store_y(summary_of(walk, walk.chunk), walk.columns, bitcast<vec4f>(total)); }
}
