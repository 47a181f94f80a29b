// Sums the rows of a matrix whose elements a prologue computes, and hands the totals to an epilogue. With no columns it
// is the epilogue alone.

#if halves
enable f16;
#endif

#import common/lane_group
#import elementwise/epilogue halves=halves

const THREADS = 256u;

override IN_FLIGHT: u32;
// Whether a quad is four terms of one total, and not a term each of four totals.
override FOLDS: bool;

// The epilogue has the last slot.
override AT_ONCE = IN_FLIGHT + 1u;

struct Params {
    // The totals, as the epilogue's matrix.
    size: vec2u,
    length: u32,
}

fn terms_at(totals: vec4u, turn: u32) -> Places {
    let quad = turn * LANE_GROUP + thread % LANE_GROUP;
    let columns = select(vec4u(quad), 4u * quad + IN_QUAD, FOLDS);
    return places_in_matrix(PROLOGUE, 0u, totals, columns, vec2u(params.size.x * params.size.y, params.length));
}

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    let item = join_lane_group(id);
    let totals = select(4u * item + IN_QUAD, vec4u(item), FOLDS);
    var results = places_in_matrix(EPILOGUE, 0u, totals / params.size.y, totals % params.size.y, params.size);
    if FOLDS { results = lone_place(results[0]); }
    let finishes = results[0].exists && thread % LANE_GROUP == 0u;
    if finishes { prefetch(EPILOGUE, IN_FLIGHT, results); }

    var sums = vec4f();
    for (var turn = 0u; turn * LANE_GROUP * select(1u, 4u, FOLDS) < params.length; turn += IN_FLIGHT) {
        for (var i = 0u; i < IN_FLIGHT; i++) { prefetch(PROLOGUE, i, terms_at(totals, turn + i)); }
        for (var i = 0u; i < IN_FLIGHT; i++) {
            let at = terms_at(totals, turn + i);
            sums += select(vec4f(), finish(PROLOGUE, i, at, vec4f()), vec4(at[0].exists, at[1].exists, at[2].exists, at[3].exists));
        }
    }
    if FOLDS {
        let pair = bitcast<vec2f>(lane_group_reduce(SUM, bitcast<vec2u>(sums.xy + sums.zw)));
        sums = vec4f(pair.x + pair.y);
    }
    if finishes { finish(EPILOGUE, IN_FLIGHT, results, sums); }
}
