// Finishes attention whose keys were split. A lane group takes one quad of a row.

#import common/float_lanes
#import attention/result

const THREADS = 128u;

struct Params { splits: u32 }

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    let item = join_lane_group(id);
    let quad = item % VALUE_QUADS;
    let row = item / VALUE_QUADS % params.rows;
    let plane = item / VALUE_QUADS / params.rows;
    let exists = plane < params.planes && given(params.partial_at);
    var largest = LOWEST;
    var total = 0.0;
    var sums = vec4f();
    for (var split = thread % LANE_GROUP; exists && split < params.splits; split += LANE_GROUP) {
        let at = partial_row(split, plane, row);
        let own = partial[at + VALUE_QUADS];
        let new_largest = max(largest, own.x);
        let weights = weights_of(vec4f(largest, own.xxx) - new_largest);
        sums = sums * weights.x + partial[at + quad] * weights.y;
        total = total * weights.x + own.y * weights.y;
        largest = new_largest;
    }
    let weight = weight_of(largest - lane_group_max(largest));
    sums = vec4f(lane_group_sums(sums.xy * weight), lane_group_sums(sums.zw * weight));
    total = lane_group_sums(vec2f(total * weight)).x;
    if exists && thread % LANE_GROUP == 0u { store_result(row_of(plane, row), quad, sums, total); }
}
