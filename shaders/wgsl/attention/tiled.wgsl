// Attention in f32, a tile of keys at a time. Its scores never leave the workgroup.
//
// A lane group has a few rows. Its members share the keys of a tile, and then the quads of the values. Odd pitches spread the rows over all banks.

#import attention/key_tile name=k upper=K quads=KEY_QUADS given=KEY_QUADS run=1u
#import attention/key_tile name=v upper=V quads=VALUE_QUADS given=VALUE_QUADS run=1u
#import common/float_lanes
#import attention/scores

const THREADS = 128u;

override OWN_ROWS: u32;
override OWN_KEYS: u32;

override LANE_GROUPS = THREADS / LANE_GROUP;
override TILE_ROWS = LANE_GROUPS * OWN_ROWS;
override TILE_KEYS = LANE_GROUP * OWN_KEYS;
override OWN_QUADS = (VALUE_QUADS + LANE_GROUP - 1u) / LANE_GROUP;
override PITCH = KEY_QUADS / 2u * 2u + 1u;
override WEIGHT_PITCH = TILE_KEYS / 4u + 1u;
override QUERY_TILE = TILE_ROWS * PITCH;
override KEY_TILE = TILE_KEYS * PITCH;
override VALUE_TILE = TILE_KEYS * VALUE_QUADS;
override WEIGHT_TILE = TILE_ROWS * WEIGHT_PITCH;
override OWN_SCORES = OWN_ROWS * OWN_KEYS;
override OWN_SUMS = OWN_ROWS * OWN_QUADS;

var<workgroup> query_tile: array<vec4f, QUERY_TILE>;
var<workgroup> key_tile: array<vec4f, KEY_TILE>;
var<workgroup> value_tile: array<vec4f, VALUE_TILE>;
var<workgroup> weight_tile: array<vec4f, WEIGHT_TILE>;

var<private> rows: array<Row, OWN_ROWS>;
var<private> largest: array<f32, OWN_ROWS>;
// Of this thread's keys alone.
var<private> totals: array<f32, OWN_ROWS>;
var<private> scores: array<f32, OWN_SCORES>;
var<private> sums: array<vec4f, OWN_SUMS>;

fn own_row(i: u32) -> u32 { return i * LANE_GROUPS + thread / LANE_GROUP; }

// A key, or a quad of the values.
fn own_column(j: u32) -> u32 { return j * LANE_GROUP + thread % LANE_GROUP; }

fn load_queries(share: Share) {
    for (var i = 0u; i < OWN_ROWS; i++) {
        rows[i] = row_of(share.plane, share.first_row + own_row(i));
        largest[i] = LOWEST;
        totals[i] = 0.0;
        for (var j = 0u; j < (KEY_QUADS + LANE_GROUP - 1u) / LANE_GROUP; j++) {
            if own_column(j) < KEY_QUADS { query_tile[own_row(i) * PITCH + own_column(j)] = widen_q(fetch_q(rows[i].head, rows[i].query, own_column(j))); }
        }
    }
    for (var i = 0u; i < OWN_SUMS; i++) { sums[i] = vec4f(); }
}

fn stash_tiles() {
    for (var i = 0u; i < K_FETCHES; i++) {
        if k_is_in_tile(i) { key_tile[dot(k_place(i), vec2u(PITCH, 1u))] = widen_k(k_fetched[i]); }
    }
    for (var i = 0u; i < V_FETCHES; i++) {
        if v_is_in_tile(i) { value_tile[i * THREADS + thread] = widen_v(v_fetched[i]); }
    }
}

fn multiply_keys() {
    for (var i = 0u; i < OWN_SCORES; i++) { scores[i] = 0.0; }
    for (var quad = 0u; quad < KEY_QUADS; quad++) {
        for (var i = 0u; i < OWN_SCORES; i++) {
            let a = query_tile[own_row(i / OWN_KEYS) * PITCH + quad];
            let b = key_tile[own_column(i % OWN_KEYS) * PITCH + quad];
            scores[i] = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, scores[i]))));
        }
    }
}

fn weigh(share: Share, first: u32, i: u32) {
    let end = keys_end(share, rows[i]);
    var high = largest[i];
    for (var j = 0u; j < OWN_KEYS; j++) {
        scores[i * OWN_KEYS + j] = score_of(rows[i], first + own_column(j), scores[i * OWN_KEYS + j]);
        high = select(high, max(high, scores[i * OWN_KEYS + j]), first + own_column(j) < end);
    }
    high = lane_group_max(high);
    let shrink = weight_of(largest[i] - high);
    largest[i] = high;
    totals[i] *= shrink;
    for (var j = 0u; j < OWN_QUADS; j++) { sums[i * OWN_QUADS + j] *= shrink; }
    for (var j = 0u; j < OWN_KEYS; j++) {
        let weight = select(0.0, weight_of(scores[i * OWN_KEYS + j] - high), first + own_column(j) < end);
        totals[i] += weight;
        weight_tile[own_row(i) * WEIGHT_PITCH + own_column(j) / 4u][own_column(j) % 4u] = weight;
    }
}

fn multiply_values() {
    for (var keys = 0u; keys < TILE_KEYS / 4u; keys++) {
        for (var i = 0u; i < OWN_SUMS; i++) {
            let weights = weight_tile[own_row(i / OWN_QUADS) * WEIGHT_PITCH + keys];
            let at = 4u * keys * VALUE_QUADS + min(own_column(i % OWN_QUADS), VALUE_QUADS - 1u);
            let half = fma(weights.yyyy, value_tile[at + VALUE_QUADS], fma(weights.xxxx, value_tile[at], sums[i]));
            sums[i] = fma(weights.wwww, value_tile[at + 3u * VALUE_QUADS], fma(weights.zzzz, value_tile[at + 2u * VALUE_QUADS], half));
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    join_lane_group(id);
    // The remainder tells the compiler how small this is.
    thread %= THREADS;
    let share = share_of(flat_group(id.group, id.groups), TILE_ROWS);
    if !share.exists { return; }
    fetch_tile_of_k(share, share.keys.x);
    fetch_tile_of_v(share, share.keys.x);
    load_queries(share);
    for (var first = share.keys.x; first < share.keys.y; first += TILE_KEYS) {
        stash_tiles();
        workgroupBarrier();
        fetch_tile_of_k(share, first + TILE_KEYS);
        fetch_tile_of_v(share, first + TILE_KEYS);
        multiply_keys();
        for (var i = 0u; i < OWN_ROWS; i++) { weigh(share, first, i); }
        workgroupBarrier();
        multiply_values();
        workgroupBarrier();
    }
    for (var i = 0u; i < OWN_ROWS; i++) { totals[i] = lane_group_sums(vec2f(totals[i])).x; }
    for (var i = 0u; i < OWN_SUMS; i++) {
        let row = i / OWN_QUADS;
        store_sums(share, share.first_row + own_row(row), own_column(i % OWN_QUADS), sums[i], largest[row], totals[row]);
    }
}
