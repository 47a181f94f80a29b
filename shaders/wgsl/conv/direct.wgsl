// A contraction with a lane group for each element of c: for those too small or too narrow for a tile.

#if halves
enable f16;
#endif

#import common/lane_group
#import conv/contraction halves=halves
#import elementwise/epilogue halves=halves

const THREADS = 256u;
const IN_FLIGHT = 4u;
const AT_ONCE = 1u;

// Whether neighbouring lane groups take neighbouring groups, and not neighbours along n.
override GROUPS_FIRST: bool;

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    let lane_group = join_lane_group(id);
    let elements = params.sizes.x * params.sizes.y;
    let element = select(lane_group % elements, lane_group / plane_count(), GROUPS_FIRST);
    plane = select(lane_group / elements, lane_group % plane_count(), GROUPS_FIRST);
    let exists = element < elements && plane < plane_count();
    let at = vec2u(element / params.sizes.y, element % params.sizes.y);
    let left = a_row(at.x);
    let right = b_row(at.y);
    let depths = select(vec2u(), own_depths(), exists);
    let result = lone_place(place_of(m_index(at.x), n_index(at.y)));
    let finishes = exists && thread % LANE_GROUP == 0u;
    if finishes { prefetch(EPILOGUE, 0u, result); }

    var sum = 0.0;
    for (var first = depths.x + thread % LANE_GROUP; first < depths.y; first += LANE_GROUP * IN_FLIGHT) {
        var factors: array<vec2f, IN_FLIGHT>;
        for (var i = 0u; i < IN_FLIGHT; i++) {
            let k = k_index(first + i * LANE_GROUP, depths.y);
            factors[i] = vec2f(load_a(left, a_second(k)), load_b(right, b_second(k)));
        }
        for (var i = 0u; i < IN_FLIGHT; i++) { sum = fma(factors[i].x, factors[i].y, sum); }
    }
    sum = bitcast<f32>(lane_group_reduce(SUM, vec2u(bitcast<u32>(sum), 0u)).x);
    if finishes { finish(EPILOGUE, 0u, result, vec4f(sum)); }
}
