// Where each bag's ids start. A bag ends where the next one starts, and the last at the end.

#import vkseq/fault name=offset_fault slot=11
#import common/integers name=offsets type=OFFSET_TYPE slot=10

// How many ids that bags leave out lie before each position.
@group(0) @binding(9) var<storage, read> padding_before: array<u32>;

// A bag's first position and its end. A bag with a bad offset is empty.
fn bag_range(bag: u32, reports: bool) -> vec2u {
    let start = load_offsets(bag);
    var end = vec2u(params.positions, 0u);
    if bag + 1u < params.bags { end = load_offsets(bag + 1u); }
    if !is_below(start, params.positions + 1u) {
        if reports { note_offset_fault(bag, start); }
        return vec2u();
    }
    if !is_below(end, params.positions + 1u) || end.x < start.x {
        if reports { note_offset_fault(bag + 1u, end); }
        return vec2u();
    }
    return vec2u(start.x, end.x);
}

// What a bag's mean divides by.
fn bag_size(range: vec2u) -> f32 {
    var size = range.y - range.x;
    if given(params.padding_before_at) { size -= padding_before[range.y] - padding_before[range.x]; }
    return f32(max(size, 1u));
}
