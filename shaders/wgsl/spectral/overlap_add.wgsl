// Adds up windowed frames that are `hop` apart, and divides by what the squares of their windows add up to.
//
// A stream starts from the sums that the last chunk left `before`, and takes the windows for endless.

#import vkseq/launch

const THREADS = 256u;
// Where the squares add up to less, no frame says anything of the sample.
const LEAST_ENVELOPE = 1e-11;

// Whether the sums are left as they are, for the next chunk.
override IS_TAIL: bool;
override STREAMS: bool;

struct Params {
    frames_at: u32,
    window_at: u32,
    before_at: u32,
    y_at: u32,
    // From row to row.
    frames_pitch: u32,
    y_pitch: u32,
    count: u32,
    samples: u32,
    // The place of the first sample from the start of the first bound frame, and from that of the chunk.
    first_sample: u32,
    first_in_chunk: u32,
    frame_count: u32,
    length: u32,
    hop: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read> frames: array<f32>; // [row][frame][length]
@group(0) @binding(1) var<storage, read> window: array<f32>;
@group(0) @binding(2) var<storage, read> before: array<f32>; // [row][length - hop]
@group(0) @binding(3) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    if flat_thread(id) >= params.count { return; }
    let row = flat_thread(id) / params.samples;
    let sample = flat_thread(id) % params.samples;
    let place = params.first_sample + sample;
    let overlap = params.length - params.hop;
    var sum = 0.0;
    var envelope = 0.0;
    if given(params.before_at) && params.first_in_chunk + sample < overlap { sum = before[params.before_at + row * overlap + params.first_in_chunk + sample]; }
    for (var at = place % params.hop; at < params.length; at += params.hop) {
        var weight = 1.0;
        if given(params.window_at) { weight = window[params.window_at + at]; }
        let frame = place / params.hop - at / params.hop;
        if frame < params.frame_count { sum += weight * frames[params.frames_at + row * params.frames_pitch + frame * params.length + at]; }
        if STREAMS || frame < params.frame_count { envelope += weight * weight; }
    }
    if !IS_TAIL { sum = select(0.0, sum / envelope, envelope > LEAST_ENVELOPE); }
    y[params.y_at + row * params.y_pitch + sample] = sum;
}
