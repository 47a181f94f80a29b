// The windows of a pooling, for a walk over one of its two tensors. Its views are that tensor, the
// planes of the other, and the walk's own y and x. Pairs of words are along y and x.

#arguments
#import common/views

const THREADS = 256u;
const VIEWS = 4u;

// The kernel's own words.
struct Windows {
    kernel: vec2u,
    stride: vec2u,
    dilation: vec2u,
    // The coordinates in the input of the first window's first tap.
    start: vec2u,
    // The first of the input's coordinates that an average counts.
    counted_start: vec2u,
}

// These follow the input's size, so they must never be among the late words.
struct Params {
    // Of the other tensor.
    extents: vec2u,
    strides: vec2u,
    counted_end: vec2u,
}

override AVERAGES: bool;

var<private> windows: Windows;

fn pair(at: u32) -> vec2u { return vec2u(own_word(VIEWS, at), own_word(VIEWS, at + 1u)); }

// Reads the words once. With a read for each use in a loop, SwiftShader's compiler runs out of memory.
fn start_at(item: u32) {
    walk_to(item);
    windows = Windows(pair(0u), pair(2u), pair(4u), pair(6u), pair(8u));
}

fn own_place() -> vec2u { return vec2u(offset_in(2u), offset_in(3u)); }

fn first_tap_of(window: vec2u) -> vec2u { return windows.start + window * windows.stride; }

fn taps_before(end: vec2u, window: vec2u) -> vec2u {
    let distance = vec2u(max(bitcast<vec2i>(end - first_tap_of(window)), vec2i()));
    return min((distance + windows.dilation - 1u) / windows.dilation, windows.kernel);
}

fn counted_taps(window: vec2u) -> f32 {
    let counts = taps_before(params.counted_end, window) - taps_before(windows.counted_start, window);
    return f32(counts.x * counts.y);
}

fn tap_count() -> u32 { return windows.kernel.x * windows.kernel.y; }

fn next_tap(tap: vec2u) -> vec2u { return select(tap + vec2u(0u, 1u), vec2u(tap.x + 1u, 0u), tap.y + 1u == windows.kernel.y); }

fn offset_of_other(at: vec2u) -> u32 { return offset_in(1u) + dot(at, params.strides); }
