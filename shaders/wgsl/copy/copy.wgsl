// Copies or fills a view in items of one, two or four words. The host picks the widest item that
// both views are aligned to, whatever their element type, and counts shape and strides in items.

#import common/views

const THREADS = 256u;

override WORDS: u32;
override ELEMENTS_PER_ITEM: u32;

struct Params {
    // What is written where there is no source.
    value: vec2u,
    source_at: u32,
    destination_at: u32,
}

@group(0) @binding(0) var<storage, read> source: array<u32>;
@group(0) @binding(0) var<storage, read> source_pairs: array<vec2u>;
@group(0) @binding(0) var<storage, read> source_quads: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> destination: array<u32>;
@group(0) @binding(1) var<storage, read_write> destination_pairs: array<vec2u>;
@group(0) @binding(1) var<storage, read_write> destination_quads: array<vec4u>;

fn load(at: u32) -> vec4u {
    if !given(params.source_at) { return params.value.xyxy; }
    if WORDS == 4u { return source_quads[at]; }
    if WORDS == 2u { return source_pairs[at].xyxy; }
    return vec4u(source[at]);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let item = flat_thread(id);
    if item >= params.count { return; }
    let at = vec2u(params.source_at, params.destination_at) / ELEMENTS_PER_ITEM + locate_pair(item);
    let words = load(at.x);
    if WORDS == 4u {
        destination_quads[at.y] = words;
    } else if WORDS == 2u {
        destination_pairs[at.y] = words.xy;
    } else {
        destination[at.y] = words.x;
    }
}
