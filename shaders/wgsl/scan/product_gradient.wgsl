// The gradient of a cumulative product, with no division, so that zeros are no special case.
//
// It is the product before an element times a linear recurrence that runs against the scan. A
// chunk of that recurrence is again a factor and a term, so summaries are scanned by this kernel too.

#import common/quads_in name=factors slot=0
#import common/quads_in name=terms slot=1
#import common/quads_in name=carries slot=2
#import common/quads_out name=y slot=3
#import common/quads_out name=chunk_factors slot=4
#import scan/chunk

// The gradient of an inclusive scan, of an exclusive one, or the state after each summary.
const OF_INCLUSIVE = 0u;
const OF_EXCLUSIVE = 1u;
const OF_SUMMARIES = 2u;

override FORM: u32;
override REVERSE: bool;

struct Params {
    factors_at: u32,
    terms_at: u32,
    carries_at: u32,
    y_at: u32,
    chunk_factors_at: u32,
    outer: u32,
    length: u32,
    inner: u32,
    chunk: u32,
}
var<immediate> params: Params;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let walk = start_walk(id);
    var product = vec4f(1.0);
    var state = vec4f();
    if given(params.carries_at) && walk.chunk > 0u {
        state = load_carries(summary_of(walk, walk.chunk - 1u), walk.columns);
    }
    for (var step = walk.first; step < walk.end; step++) {
        let origin = origin_of(walk, step);
        let factor = load_factors(origin, walk.columns);
        let term = load_terms(origin, walk.columns);
        let pull = select(state, state + term, FORM == OF_INCLUSIVE);
        state = select(factor * state + term, factor * pull, FORM == OF_INCLUSIVE);
        product *= factor;
        if SUMMARISES { continue; }
        if FORM == OF_SUMMARIES {
            store_y(origin, walk.columns, state);
        } else {
            // The host has put the product before each element here.
            store_y(origin, walk.columns, load_y(origin, walk.columns) * pull);
        }
    }
    if SUMMARISES && given(params.chunk_factors_at) {
        store_y(summary_of(walk, walk.chunk), walk.columns, state);
        store_chunk_factors(summary_of(walk, walk.chunk), walk.columns, product);
    }
}
