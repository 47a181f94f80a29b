// A thread's walk down the middle axis of [outer, length, inner], through one chunk of it.
//
// A long axis takes two passes: the first sums each chunk but the last, the host scans those sums,
// and the second starts each chunk from them.

#import common/launch
#import common/quad

const THREADS = 256u;
const IN_FLIGHT = 8u;

// Whether this is the first pass.
override SUMMARISES: bool;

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

fn origin_of(walk: Walk, step: u32) -> u32 {
    return (walk.outer * params.length + select(step, params.length - 1u - step, REVERSE)) * params.inner;
}

// Where a chunk's summary lies in [outer, chunks - 1, inner].
fn summary_of(walk: Walk, chunk: u32) -> u32 {
    return (walk.outer * (div_ceil(params.length, params.chunk) - 1u) + chunk) * params.inner;
}
