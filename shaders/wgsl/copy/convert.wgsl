// Copies or fills a view element by element: for casts, for adding to what is there, for elements
// smaller than a word that do not line up with words, and for a slice whose start lives on the GPU.

#import vkseq/fault name=fault slot=3
#import common/integers name=start type=START_TYPE slot=2
#import common/views
#import common/elements_in name=source slot=0
#import common/elements_out name=destination slot=1

const THREADS = 256u;

override SOURCE_TYPE: u32;
override DESTINATION_TYPE: u32;
override ACCUMULATE: bool;
// More than 1 where the destination is dense: a thread then gathers the elements of one word.
override GATHERED: u32;
// Which of the two views `start` moves, where there is one.
override MOVES_SOURCE: bool;

struct Params {
    // What is written where there is no source. For a slice whose start lives on the GPU, which
    // always has a source: how many starts are allowed, and the stride from one to the next.
    value: vec2u,
    source_at: u32,
    destination_at: u32,
    start_at: u32,
}

fn element_at(offset: u32) -> vec2u {
    var bits = vec2u(extractBits(params.value.x, 0u, bits_in(SOURCE_TYPE)), params.value.y);
    if given(params.source_at) { bits = load_source(SOURCE_TYPE, offset); }
    return converted(SOURCE_TYPE, DESTINATION_TYPE, bits);
}

fn gather_word(word: u32) {
    let bits = bits_in(DESTINATION_TYPE);
    var value = 0u;
    var mask = 0u;
    for (var part = 0u; part < GATHERED; part++) {
        let item = word * GATHERED + part - params.destination_at;
        if item < params.count {
            value = insertBits(value, element_at(locate_pair(item).x).x, part * bits, bits);
            mask = insertBits(mask, 0xffffffffu, part * bits, bits);
        }
    }
    store_part_destination(word, value, mask);
}

fn move_element(item: u32) {
    var offsets = locate_pair(item);
    var in_range = true;
    if given(params.start_at) {
        let index = load_start(0u);
        in_range = is_below(index, params.value.x);
        if !in_range && item == 0u { note_fault(0u, index); }
        if !in_range && !MOVES_SOURCE { return; }
        offsets[u32(!MOVES_SOURCE)] += index.x * params.value.y;
    }
    var value = vec2u();
    if in_range { value = element_at(offsets.x); }
    if ACCUMULATE { value.x = bitcast<u32>(bitcast<f32>(destination[params.destination_at + offsets.y]) + bitcast<f32>(value.x)); }
    store_destination(DESTINATION_TYPE, offsets.y, value);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let item = flat_thread(id);
    if GATHERED > 1u {
        gather_word(params.destination_at / GATHERED + item);
    } else if item < params.count {
        move_element(item);
    }
}
