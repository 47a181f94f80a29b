// Random numbers that depend only on the seed, the counter and the element's place.

#import vkseq/launch
#import common/quads_out name=y slot=0
#import common/random slot=1

const THREADS = 256u;

struct Params {
    seed: vec3u,
    counter_at: u32,
    y_at: u32,
    count: u32,
    first_quad: u32,
}
var<immediate> params: Params;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let index = flat_thread(id);
    store_y(0u, neighbours(index, params.count), random_quad(vec3u(params.first_quad + index, 0u, 0u)));
}
