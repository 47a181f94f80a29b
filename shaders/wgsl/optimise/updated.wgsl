// One of the parameters that `update` takes, with its gradient.

#if several
#import common/quads name=parameter_$i slot=6+2*$i start=0u access=read_write writes=true element=f32
#import common/quads name=gradient_$i slot=7+2*$i start=0u access=read writes=false element=f32

struct Params { count_$i: u32 }
#else
#import common/quads_out name=parameter_$i slot=6
#import common/quads_in name=gradient_$i slot=7

struct Params {
    parameter_$i_at: u32,
    gradient_$i_at: u32,
    count_$i: u32,
}
#endif

fn update_$i() {
    let groups = div_ceil(params.count_$i, 4u * THREADS);
    if group < groups {
        let quad = neighbours(group * THREADS + thread, params.count_$i);
        let gradient = load_gradient_$i(0u, only_if(quad, RULE != CLIP));
        store_parameter_$i(0u, quad, updated(quad, load_parameter_$i(0u, quad), gradient));
    }
    group -= groups;
    slot++;
    first_moment += div_ceil(params.count_$i, MOMENT_ALIGNMENT) * MOMENT_ALIGNMENT;
}
