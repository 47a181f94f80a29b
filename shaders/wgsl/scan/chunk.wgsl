// A thread's walk down the middle axis of [outer, length, inner], through one chunk of it.
//
// A long axis takes two passes: the first sums each chunk but the last, the host scans those sums,
// and the second starts each chunk from them. An axis that one binding cannot hold comes in
// stretches, each of which starts from the `first` state and leaves the `last`.

#import vkseq/launch
#import scan/totals
#import scan/totals_in name=x slot=0
#import scan/totals_out name=y slot=1
#import scan/totals_in name=carries slot=2
#import scan/totals_in name=first slot=3
#import scan/totals_out name=last slot=4

const THREADS = 256u;
const IN_FLIGHT = 8u;

// Whether this is the first pass.
override SUMMARISES: bool;
// Whether `x` and `y` hold totals, and not plain values.
override OF_SUMMARIES: bool;

struct Params {
    x_at: u32,
    y_at: u32,
    d_y_at: u32,
    carries_at: u32,
    first_at: u32,
    last_at: u32,
    outer: u32,
    length: u32,
    inner: u32,
    chunk: u32,
}
var<immediate> params: Params;

struct Walk {
    columns: Quad,
    outer: u32,
    chunk: u32,
    // Steps, counted in the order of the scan.
    first: u32,
    end: u32,
}

fn start_walk(id: Invocation) -> Walk {
    let quads = div_ceil(params.inner, 4u);
    let chunks = div_ceil(params.length, params.chunk) - u32(SUMMARISES);
    let index = flat_thread(id);
    let chunk = index / quads % chunks;
    let outer = index / quads / chunks;
    let first = chunk * params.chunk;
    let columns = only_if(neighbours(index % quads, params.inner), outer < params.outer);
    return Walk(columns, outer, chunk, first, min(first + params.chunk, params.length));
}

fn line_of(walk: Walk, step: u32) -> u32 {
    return walk.outer * params.length + select(step, params.length - 1u - step, REVERSE);
}

// The line of a chunk's summary in [outer, chunks - 1].
fn summary_of(walk: Walk, chunk: u32) -> u32 { return walk.outer * (div_ceil(params.length, params.chunk) - 1u) + chunk; }

fn origin_of_totals(line: u32) -> u32 { return line * params.inner * select(1u, 2u, has_exponents()); }

fn state_before(walk: Walk, nothing: Total) -> Totals {
    if given(params.carries_at) && walk.chunk > 0u { return load_totals_carries(summary_of(walk, walk.chunk - 1u), walk.columns); }
    if given(params.first_at) { return load_totals_first(walk.outer, walk.columns); }
    return four(nothing);
}

fn leave_state(walk: Walk, state: Totals) {
    if given(params.last_at) && walk.end == params.length { store_totals_last(walk.outer, walk.columns, state); }
}
