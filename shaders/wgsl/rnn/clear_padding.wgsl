// Zeroes a sequence past each row's length. A weight gradient multiplies the padding by zero, which
// would not get rid of a NaN.

#import vkseq/launch

const THREADS = 256u;

struct Params {
    x_at: u32,
    lengths_at: u32,
    count: u32,
    batch: u32,
    width: u32,
    first_time: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> x: array<f32>; // [step][row][width]
@group(0) @binding(1) var<storage, read> lengths: array<u32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let index = flat_thread(id);
    let line = index / params.width;
    if index < params.count && params.first_time + line / params.batch >= lengths[params.lengths_at + line % params.batch] {
        x[params.x_at + index] = 0.0;
    }
}
