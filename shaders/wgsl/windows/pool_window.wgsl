// The windows of a pooling, for a walk over one of its two tensors. Its views are that tensor, the
// planes of the other, and the walk's own y and x. Pairs of words are along y and x.

#import strided/views

const THREADS = 256u;
const VIEWS = 4u;

const KERNEL = 0u;
const STRIDE = 2u;
const DILATION = 4u;
// The coordinates in the input of the first window's first tap.
const START = 6u;
// Of the other tensor.
const EXTENTS = 8u;
const STRIDES = 10u;
// The stretch of the input's coordinates that an average counts.
const COUNTED_START = 12u;
const COUNTED_END = 14u;

override AVERAGES: bool;

fn pair(at: u32) -> vec2u { return vec2u(own_word(VIEWS, at), own_word(VIEWS, at + 1u)); }

fn own_place() -> vec2u { return vec2u(offset_in(2u), offset_in(3u)); }

fn first_tap_of(window: vec2u) -> vec2u { return pair(START) + window * pair(STRIDE); }

fn taps_before(end: vec2u, window: vec2u) -> vec2u {
    let distance = vec2u(max(bitcast<vec2i>(end - first_tap_of(window)), vec2i()));
    return min((distance + pair(DILATION) - 1u) / pair(DILATION), pair(KERNEL));
}

fn counted_taps(window: vec2u) -> f32 {
    let counts = taps_before(pair(COUNTED_END), window) - taps_before(pair(COUNTED_START), window);
    return f32(counts.x * counts.y);
}

fn tap_count() -> u32 { return pair(KERNEL).x * pair(KERNEL).y; }

fn next_tap(tap: vec2u) -> vec2u { return select(tap + vec2u(0u, 1u), vec2u(tap.x + 1u, 0u), tap.y + 1u == pair(KERNEL).y); }

fn offset_of_other(at: vec2u) -> u32 { return offset_in(1u) + dot(at, pair(STRIDES)); }
