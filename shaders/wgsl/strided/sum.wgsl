// Sums the middle axis of [outer, length, inner] in chunks, in a fixed order, to [outer, chunks, inner].
//
// SPLITS threads share one sum. ADJACENT neighbouring threads take neighbouring columns, so that
// reads run along memory whether `inner` is long or short.

#import common/float
#import common/launch

const THREADS = 256u;
const IN_FLIGHT = 8u;

override SPLITS: u32;
override ADJACENT: u32;
override ACCUMULATE: bool;
override HALF: bool;

struct Params {
    x_at: u32,
    y_at: u32,
    length: u32,
    inner: u32,
    chunk: u32,
    sums: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;

var<workgroup> partial: array<f32, THREADS>;

fn load(at: u32) -> f32 {
    if HALF { return from_f16_bits(extractBits(x[at / 2u], at % 2u * 16u, 16u)); }
    return bitcast<f32>(x[at]);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let split = id.thread / ADJACENT % SPLITS;
    let in_group = id.thread / (ADJACENT * SPLITS) * ADJACENT + id.thread % ADJACENT;
    let index = flat_group(id.group, id.groups) * (THREADS / SPLITS) + in_group;
    let chunks = div_ceil(params.length, params.chunk);
    let first = index / params.inner % chunks * params.chunk;
    let end = select(0u, min(first + params.chunk, params.length), index < params.sums);
    let origin = params.x_at + index / params.inner / chunks * params.length * params.inner + index % params.inner;

    var total = 0.0;
    for (var row = first + split; row < end; row += SPLITS * IN_FLIGHT) {
        var values: array<f32, IN_FLIGHT>;
        for (var i = 0u; i < IN_FLIGHT; i++) {
            values[i] = 0.0;
            if row + i * SPLITS < end { values[i] = load(origin + (row + i * SPLITS) * params.inner); }
        }
        for (var i = 0u; i < IN_FLIGHT; i++) { total += values[i]; }
    }
    for (var level = 0u; level < 8u; level++) {
        if (1u << level) < SPLITS {
            partial[id.thread] = total;
            workgroupBarrier();
            total += partial[id.thread ^ (ADJACENT << level)];
            workgroupBarrier();
        }
    }
    if split == 0u && index < params.sums {
        if ACCUMULATE { total += y[params.y_at + index]; }
        y[params.y_at + index] = total;
    }
}
