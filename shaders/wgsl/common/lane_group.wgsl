// A lane group is LANE_GROUP neighbouring threads that work on one row. LANE_GROUP is a power of two, from one thread
// to the whole workgroup. Every thread of the workgroup must call these functions together.

#import common/combine
#import vkseq/launch

override LANE_GROUP: u32;

// This thread's place in the workgroup. Lanes have no fixed relation to `local_invocation_index`.
var<private> thread: u32;

#if subgroups
override LANES: u32;
// How many of a lane group's threads can exchange values without shared memory.
override RUN = min(LANE_GROUP, LANES);

struct LaneGroupInvocation {
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
}

// Returns the lane group's number in the whole grid.
fn join_lane_group(id: LaneGroupInvocation) -> u32 {
    thread = id.subgroup * LANES + id.lane;
    return flat_group(id.group, id.groups) * (THREADS / LANE_GROUP) + thread / LANE_GROUP;
}

override RUNS = THREADS / RUN;
override RUN_SLOTS = select(RUNS, 1u, RUN == LANE_GROUP);
var<workgroup> run_totals: array<vec2u, RUN_SLOTS>;

fn run_reduce(kind: u32, value: vec2u) -> vec2u {
    var total = value;
    for (var level = 0u; level < 6u; level++) {
        if (1u << level) < RUN { total = combine(kind, total, subgroupShuffleXor(total, 1u << level)); }
    }
    return total;
}

// Combines the lane group's values in a fixed order, and gives every member the result.
fn lane_group_reduce(kind: u32, value: vec2u) -> vec2u {
    var total = run_reduce(kind, value);
    if LANE_GROUP > RUN {
        if thread % RUN == 0u { run_totals[thread / RUN] = total; }
        workgroupBarrier();
        let first = thread / LANE_GROUP * (LANE_GROUP / RUN);
        total = run_totals[first];
        for (var run = 1u; run < LANE_GROUP / RUN; run++) { total = combine(kind, total, run_totals[first + run]); }
        workgroupBarrier();
    }
    return total;
}
#else
alias LaneGroupInvocation = Invocation;

// Returns the lane group's number in the whole grid.
fn join_lane_group(id: LaneGroupInvocation) -> u32 {
    thread = id.thread;
    return flat_group(id.group, id.groups) * (THREADS / LANE_GROUP) + thread / LANE_GROUP;
}

var<workgroup> exchange: array<vec2u, THREADS>;

// Combines the lane group's values in a fixed order, and gives every member the result.
fn lane_group_reduce(kind: u32, value: vec2u) -> vec2u {
    var total = value;
    for (var level = 0u; level < 10u; level++) {
        if (1u << level) < LANE_GROUP {
            exchange[thread] = total;
            workgroupBarrier();
            total = combine(kind, total, exchange[thread ^ (1u << level)]);
            workgroupBarrier();
        }
    }
    return total;
}
#endif
