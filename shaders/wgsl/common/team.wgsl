// A team is TEAM neighbouring threads that work on one row. TEAM is a power of two, from one thread
// to the whole workgroup. Every thread of the workgroup must call these functions together.

#import common/combine
#import vkseq/launch

override TEAM: u32;

// This thread's place in the workgroup. Lanes have no fixed relation to `local_invocation_index`.
var<private> thread: u32;

#if subgroups
override LANES: u32;
// How many of a team's threads can exchange values without shared memory.
override RUN = min(TEAM, LANES);

struct TeamInvocation {
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
}

// Returns the team's number in the whole grid.
fn join_team(id: TeamInvocation) -> u32 {
    thread = id.subgroup * LANES + id.lane;
    return flat_group(id.group, id.groups) * (THREADS / TEAM) + thread / TEAM;
}

override RUNS = THREADS / RUN;
override RUN_SLOTS = select(RUNS, 1u, RUN == TEAM);
var<workgroup> run_totals: array<vec2u, RUN_SLOTS>;

fn run_reduce(kind: u32, value: vec2u) -> vec2u {
    var total = value;
    for (var level = 0u; level < 6u; level++) {
        if (1u << level) < RUN { total = combine(kind, total, subgroupShuffleXor(total, 1u << level)); }
    }
    return total;
}

// Combines the team's values in a fixed order, and gives every member the result.
fn team_reduce(kind: u32, value: vec2u) -> vec2u {
    var total = run_reduce(kind, value);
    if TEAM > RUN {
        if thread % RUN == 0u { run_totals[thread / RUN] = total; }
        workgroupBarrier();
        let first = thread / TEAM * (TEAM / RUN);
        total = run_totals[first];
        for (var run = 1u; run < TEAM / RUN; run++) { total = combine(kind, total, run_totals[first + run]); }
        workgroupBarrier();
    }
    return total;
}
#else
alias TeamInvocation = Invocation;

// Returns the team's number in the whole grid.
fn join_team(id: TeamInvocation) -> u32 {
    thread = id.thread;
    return flat_group(id.group, id.groups) * (THREADS / TEAM) + thread / TEAM;
}

var<workgroup> exchange: array<vec2u, THREADS>;

// Combines the team's values in a fixed order, and gives every member the result.
fn team_reduce(kind: u32, value: vec2u) -> vec2u {
    var total = value;
    for (var level = 0u; level < 10u; level++) {
        if (1u << level) < TEAM {
            exchange[thread] = total;
            workgroupBarrier();
            total = combine(kind, total, exchange[thread ^ (1u << level)]);
            workgroupBarrier();
        }
    }
    return total;
}
#endif
