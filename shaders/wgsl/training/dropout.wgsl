// Zeroes each element with probability `rate` and scales up the rest. The mask depends only on the
// seed, the counter and the element's place, so the backward pass is this kernel again.

#aliased
#import common/launch
#import common/quads_in name=x slot=0
#import common/quads_out name=y slot=1
#import common/random slot=2

const THREADS = 256u;

struct Params {
    seed: vec3u,
    counter_at: u32,
    x_at: u32,
    y_at: u32,
    count: u32,
    // The first step of a chunk of a sequence, which gives each chunk masks of its own.
    chunk: u32,
    rate: f32,
}
var<immediate> params: Params;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let quad = neighbours(flat_thread(id), params.count);
    let kept = random_quad(vec2u(flat_thread(id), params.chunk)) > vec4f(params.rate);
    store_y(0u, quad, load_x(0u, quad) * select(vec4f(), vec4f(1.0 / (1.0 - params.rate)), kept));
}
