// One pass of a stable radix sort of the entries by key, in two dispatches. The first counts each
// tile's digits; the host scans the counts; the second moves each entry to its place.

#import vkseq/launch

const DIGIT_BITS = 8u;
const DIGITS = 1u << DIGIT_BITS;
const THREADS = DIGITS;
const MASK_WORDS = THREADS / 32u;

override MOVES: bool;

struct Params {
    sorted_at: u32,
    count: u32,
    shift: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read> entries: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> counts: array<u32>; // [digit][tile]
@group(0) @binding(2) var<storage, read_write> sorted: array<vec4u>;

// For each digit, a bit for each thread that holds it. [word][digit]
var<workgroup> holders: array<atomic<u32>, MASK_WORDS * DIGITS>;

fn holders_before(digit: u32, thread: u32) -> u32 {
    var count = 0u;
    for (var word = 0u; word < MASK_WORDS; word++) {
        let bits = min(thread - min(thread, 32u * word), 32u);
        count += countOneBits(extractBits(atomicLoad(&holders[word * DIGITS + digit]), 0u, bits));
    }
    return count;
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let tile = flat_group(id.group, id.groups);
    let tiles = div_ceil(params.count, THREADS);
    if tile >= tiles { return; }
    for (var word = 0u; word < MASK_WORDS; word++) { atomicStore(&holders[word * DIGITS + id.thread], 0u); }
    workgroupBarrier();

    let present = flat_thread(id) < params.count;
    var entry = vec4u();
    if present { entry = entries[flat_thread(id)]; }
    let digit = extractBits(entry.x, params.shift, DIGIT_BITS);
    if present { atomicOr(&holders[id.thread / 32u * DIGITS + digit], 1u << (id.thread % 32u)); }
    workgroupBarrier();

    if !MOVES {
        counts[id.thread * tiles + tile] = holders_before(id.thread, THREADS);
    } else if present && given(params.sorted_at) {
        sorted[counts[digit * tiles + tile] + holders_before(digit, id.thread)] = entry;
    }
}
