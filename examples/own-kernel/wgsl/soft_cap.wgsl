// y = cap tanh(x / cap), which keeps logits within the cap.

#import vkseq/launch

const THREADS = 64u;

struct Params { cap: f32 }
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let i = flat_thread(id);
    if i < arrayLength(&y) { y[i] = params.cap * tanh(clamp(x[i] / params.cap, -10.0, 10.0)); }
}
