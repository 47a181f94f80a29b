// Zeroes each element with probability `rate` and scales up the rest. The mask depends only on the
// seed, the counter and the element's place, so the backward pass is this kernel again.

#aliased
#import vkseq/launch
#import common/quads_in name=x slot=0
#import common/quads_out name=y slot=1
#import common/random slot=2

const THREADS = 256u;

struct Params {
    seed: vec3u,
    counter_at: u32,
    x_at: u32,
    y_at: u32,
    // A sequence has a mask for each step of each layer, however it is cut into chunks.
    step_size: u32,
    steps: u32,
    first_step: u32,
    first_quad: u32,
    layer: u32,
    rate: f32,
}
var<immediate> params: Params;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let quads = div_ceil(params.step_size, 4u);
    let step = flat_thread(id) / quads;
    let index = flat_thread(id) % quads;
    let quad = only_if(neighbours(index, params.step_size), step < params.steps);
    let kept = random_quad(vec3u(params.first_quad + index, params.first_step + step, params.layer)) > vec4f(params.rate);
    let origin = step * params.step_size;
    store_y(origin, quad, load_x(origin, quad) * select(vec4f(), vec4f(1.0 / (1.0 - params.rate)), kept));
}
