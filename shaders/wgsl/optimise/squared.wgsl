// One of the tensors that `squares` takes.

#import common/quads_in name=x_$i slot=2+$i

struct Params {
    x_$i_at: u32,
    count_$i: u32,
}

fn add_$i() {
    let groups = min(div_ceil(params.count_$i, 4u * IN_FLIGHT * THREADS), select(MOST_GROUPS, 1u, ROOT));
    let stride = groups * THREADS;
    for (var first = group * THREADS + thread; group < groups && 4u * first < params.count_$i; first += IN_FLIGHT * stride) {
        for (var i = 0u; i < IN_FLIGHT; i++) {
            let values = load_x_$i(0u, neighbours(first + i * stride, params.count_$i));
            sums += select(values * values, values, ROOT);
        }
    }
    group -= groups;
}
