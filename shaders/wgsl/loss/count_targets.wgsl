// Checks the targets of a cross-entropy, and counts those that enter the mean. One workgroup.

#import vkseq/fault name=fault slot=2
#import common/integers name=targets type=TARGET_TYPE slot=0
#import common/lane_group

override THREADS = LANE_GROUP;

struct Params {
    ignored: vec2u,
    targets_at: u32,
    fault_at: u32,
    // Of all targets, the first that is bound. The count of those before it is in `counted`.
    first_row: u32,
    rows: u32,
    classes: u32,
}
var<immediate> params: Params;

@group(0) @binding(1) var<storage, read_write> counted: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    join_lane_group(id);
    var count = 0u;
    for (var first = thread; first < params.rows; first += 4u * THREADS) {
        for (var i = 0u; i < 4u; i++) {
            let row = first + i * THREADS;
            if row < params.rows && any(load_targets(row) != params.ignored) {
                let label = load_targets(row);
                if is_below(label, params.classes) { count++; } else { note_fault(params.first_row + row, label); }
            }
        }
    }
    let total = lane_group_reduce(INTEGER_SUM, vec2u(count, 0u)).x;
    if thread == 0u { counted[0] = select(0.0, counted[0], params.first_row > 0u) + f32(total); }
}
