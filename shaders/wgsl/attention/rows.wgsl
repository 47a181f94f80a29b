// Attention with a workgroup for each row: for a few queries against a long cache, and for heads too wide for a tile.
//
// Each lane group takes keys of its own, straight from memory, and its members share the quads of each.

#import common/float_lanes
#import attention/scores

override THREADS: u32;
// The keys that a lane group loads before it uses any. It is even.
override IN_FLIGHT: u32;

override LANE_GROUPS = THREADS / LANE_GROUP;
override OWN_KEY_QUADS = (KEY_QUADS + LANE_GROUP - 1u) / LANE_GROUP;
override OWN_VALUE_QUADS = (VALUE_QUADS + LANE_GROUP - 1u) / LANE_GROUP;
override KEY_LOADS = IN_FLIGHT * OWN_KEY_QUADS;
override VALUE_LOADS = IN_FLIGHT * OWN_VALUE_QUADS;
override ALL_SUMS = LANE_GROUPS * VALUE_QUADS;

var<workgroup> all_sums: array<vec4f, ALL_SUMS>; // [lane group][quad]
var<workgroup> all_totals: array<vec2f, LANE_GROUPS>; // With the largest score first.

var<private> query: array<vec4f, OWN_KEY_QUADS>;
var<private> key_bits: array<vec4u, KEY_LOADS>;
var<private> value_bits: array<vec4u, VALUE_LOADS>;
var<private> scores: array<f32, IN_FLIGHT>;
var<private> sums: array<vec4f, OWN_VALUE_QUADS>;
var<private> largest = LOWEST;
var<private> total = 0.0;

fn own_quad(i: u32) -> u32 { return i * LANE_GROUP + thread % LANE_GROUP; }

// Loads past an end repeat the last, since a branch would keep them from being in flight together.
fn take_keys(share: Share, row: Row, first: u32) {
    for (var j = 0u; j < IN_FLIGHT; j++) {
        let key = min(first + j, share.keys.y - 1u);
        for (var i = 0u; i < OWN_KEY_QUADS; i++) { key_bits[j * OWN_KEY_QUADS + i] = fetch_k(key_head(share.plane), key, min(own_quad(i), KEY_QUADS - 1u)); }
        for (var i = 0u; i < OWN_VALUE_QUADS; i++) { value_bits[j * OWN_VALUE_QUADS + i] = fetch_v(key_head(share.plane), key, min(own_quad(i), VALUE_QUADS - 1u)); }
    }
    for (var j = 0u; j < IN_FLIGHT; j++) {
        scores[j] = 0.0;
        for (var i = 0u; i < OWN_KEY_QUADS; i++) { scores[j] += select(0.0, dot(query[i], widen_k(key_bits[j * OWN_KEY_QUADS + i])), own_quad(i) < KEY_QUADS); }
    }
    for (var pair = 0u; pair < IN_FLIGHT / 2u; pair++) {
        let products = lane_group_sums(vec2f(scores[2u * pair], scores[2u * pair + 1u]));
        for (var j = 0u; j < 2u; j++) { scores[2u * pair + j] = score_of(row, first + 2u * pair + j, products[j]); }
    }
    let before = largest;
    for (var j = 0u; j < IN_FLIGHT; j++) { largest = select(largest, max(largest, scores[j]), first + j < share.keys.y); }
    let shrink = weight_of(before - largest);
    total *= shrink;
    for (var i = 0u; i < OWN_VALUE_QUADS; i++) { sums[i] *= shrink; }
    for (var j = 0u; j < IN_FLIGHT; j++) {
        let weight = select(0.0, weight_of(scores[j] - largest), first + j < share.keys.y);
        total += weight;
        for (var i = 0u; i < OWN_VALUE_QUADS; i++) { sums[i] += select(vec4f(), weight * widen_v(value_bits[j * OWN_VALUE_QUADS + i]), first + j < share.keys.y); }
    }
}

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    join_lane_group(id);
    // A number that came from the thread's would make NVIDIA guard each shuffle against divergence.
    let share = share_of(flat_group(id.group, id.groups), 1u);
    if !share.exists { return; }
    let row = row_of(share.plane, share.first_row);
    let lane_group = thread / LANE_GROUP;
    for (var i = 0u; i < OWN_KEY_QUADS; i++) { query[i] = widen_q(fetch_q(row.head, row.query, min(own_quad(i), KEY_QUADS - 1u))); }
    for (var i = 0u; i < OWN_VALUE_QUADS; i++) { sums[i] = vec4f(); }
    for (var first = share.keys.x; first < share.keys.y; first += LANE_GROUPS * IN_FLIGHT) { take_keys(share, row, first + lane_group * IN_FLIGHT); }

    if thread % LANE_GROUP == 0u { all_totals[lane_group] = vec2f(largest, total); }
    for (var i = 0u; i < OWN_VALUE_QUADS; i++) {
        if own_quad(i) < VALUE_QUADS { all_sums[lane_group * VALUE_QUADS + own_quad(i)] = sums[i]; }
    }
    workgroupBarrier();
    for (var other = 0u; other < LANE_GROUPS; other++) { largest = max(largest, all_totals[other].x); }
    for (var quad = thread; quad < VALUE_QUADS; quad += THREADS) {
        var joined = vec4f();
        total = 0.0;
        for (var other = 0u; other < LANE_GROUPS; other++) {
            let weight = weight_of(all_totals[other].x - largest);
            joined += weight * all_sums[other * VALUE_QUADS + quad];
            total += weight * all_totals[other].y;
        }
        store_sums(share, share.first_row, quad, joined, largest, total);
    }
}
