// Sums the middle axis of [outer, length, inner] in chunks, in a fixed order, to [outer, chunks, inner].
//
// SPLITS threads share one sum. ADJACENT neighbouring threads take neighbouring columns, so that
// reads run along memory whether `inner` is long or short.

#import common/float
#import vkseq/launch

const THREADS = 256u;
const IN_FLIGHT = 8u;

override SPLITS: u32;
override ADJACENT: u32;
override ACCUMULATE: bool;
override HALF: bool;
// Whether a column is four neighbouring elements. `inner` and `sums` count columns.
override WIDE: bool;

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
@group(0) @binding(0) var<storage, read> x_pairs: array<vec2u>;
@group(0) @binding(0) var<storage, read> x_quads: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(1) var<storage, read_write> y_quads: array<vec4f>;

var<workgroup> partial: array<vec4f, THREADS>;

fn load_words(column: u32) -> vec4u {
    if WIDE && HALF { return x_pairs[params.x_at / 4u + column].xxyy; }
    if WIDE { return x_quads[params.x_at / 4u + column]; }
    return vec4u(x[(params.x_at + column) >> u32(HALF)]);
}

fn decode(words: vec4u, column: u32) -> vec4f {
    if !HALF { return bitcast<vec4f>(words); }
    let shifts = select(vec4u((params.x_at + column) % 2u * 16u), vec4u(0u, 16u, 0u, 16u), WIDE);
    let bits = (words >> shifts) & vec4u(0xffffu);
    return vec4f(from_f16_bits(bits.x), from_f16_bits(bits.y), from_f16_bits(bits.z), from_f16_bits(bits.w));
}

fn store(column: u32, total: vec4f) {
    if WIDE {
        let at = params.y_at / 4u + column;
        if ACCUMULATE { y_quads[at] += total; } else { y_quads[at] = total; }
    } else {
        let at = params.y_at + column;
        if ACCUMULATE { y[at] += total.x; } else { y[at] = total.x; }
    }
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let split = id.thread / ADJACENT % SPLITS;
    let in_group = id.thread / (ADJACENT * SPLITS) * ADJACENT + id.thread % ADJACENT;
    let index = flat_group(id.group, id.groups) * (THREADS / SPLITS) + in_group;
    let chunks = div_ceil(params.length, params.chunk);
    let first = index / params.inner % chunks * params.chunk;
    let end = select(0u, min(first + params.chunk, params.length), index < params.sums);
    let origin = index / params.inner / chunks * params.length * params.inner + index % params.inner;

    var total = vec4f();
    for (var row = first + split; row < end; row += SPLITS * IN_FLIGHT) {
        // Nothing is decoded until all loads are under way.
        var words: array<vec4u, IN_FLIGHT>;
        for (var i = 0u; i < IN_FLIGHT; i++) {
            words[i] = vec4u();
            if row + i * SPLITS < end { words[i] = load_words(origin + (row + i * SPLITS) * params.inner); }
        }
        for (var i = 0u; i < IN_FLIGHT; i++) { total += decode(words[i], origin + (row + i * SPLITS) * params.inner); }
    }
    for (var level = 0u; level < 8u; level++) {
        if (1u << level) < SPLITS {
            partial[id.thread] = total;
            workgroupBarrier();
            total += partial[id.thread ^ (ADJACENT << level)];
            workgroupBarrier();
        }
    }
    if split == 0u && index < params.sums { store(index, total); }
}
