// The gradients of the keys, from what `carry.wgsl` has kept.
//
// Each row of a chunk writes the state with one vector, and reads it with r before its decay and with q at its end. Cooperative matrices
// sum over the columns, for each pair of a reading and a writing row, and for each row with the states at the chunk's ends. A thread then
// goes back through the rows for the gradients of the writers, and forward for those of the readers.

enable f16;
enable wgpu_cooperative_matrix;

#import common/butterfly type=f32
#import common/matrices
#import matrix_state/chunked/operands
#import matrix_state/keys halves=true

const SUBGROUPS = BLOCKS;
// A region has a row of sums for each row of the chunk. The odd pitch spreads them over all banks.
const PITCH = BLOCKS * SIDE / 4u + 1u;
const REGION = BLOCKS * SIDE * PITCH;
const RIGHTS = BLOCKS + 1u;
const CHUNK_ROWS = BLOCKS * SIDE;
// Among the regions of the pairs, and among a subgroup's own. Their gradients are kept in this order.
const BY_R = 0u;
const BY_Q = 1u;

override THREADS = SUBGROUPS * LANES;
override SUMMED = LANES;
override OWN_BLOCKS = LANES / SIDE;
override FIRST_READER = select(BY_R, BY_Q, RULE == PLAIN) * BLOCKS;

struct Params { kept_at: u32, d_kept_at: u32 }

@group(0) @binding(14) var<storage, read> kept: array<vec4u>;
@group(0) @binding(15) var<storage, read> d_kept: array<vec4u>;
// For the loads of matrices; spirv-build joins each to its buffer.
var<private> kept_as_f16: array<f16, 1>;
var<private> d_kept_as_f16: array<f16, 1>;

var<workgroup> regions: array<vec4f, 2u * (1u + SUBGROUPS) * REGION>;

struct Row { q: f32, r: f32, decay: f32 }

var<private> record: u32;
var<private> lane: u32;
var<private> own_regions: u32;
var<private> rights: array<Right, RIGHTS>;
// Each row's writer, decayed until now; before that, its gradient.
var<private> writers: array<f32, CHUNK_ROWS>;

fn sum_of_run(own: f32) -> f32 { return butterfly_f32(own, 1u, LANES); }

fn kept_tile(block: u32, columns: u32) -> u32 { return params.kept_at / PER_VECTOR + kept_at(record, block, columns); }

fn d_kept_tile(block: u32, columns: u32) -> u32 { return params.d_kept_at / PER_VECTOR + kept_at(record, block, columns); }

fn key_block(first_key: u32, j: u32) -> u32 { return min(first_key / SIDE + j, KEY_BLOCKS - 1u); }

fn store_sums(sums: Sums, region: u32, i: u32, j: u32) { coopStoreT(sums, &regions[region * REGION + i * SIDE * PITCH + j * SIDE / 4u], PITCH); }

// What was solved, times the gradient of the last state for the subgroup's keys.
fn multiply_writers(first_key: u32) {
    var sums: array<Sums, BLOCKS * BLOCKS>;
    for (var i = 0u; i < BLOCKS * BLOCKS; i++) { sums[i] = Sums(); }
    for (var columns = 0u; columns < VALUE_BLOCKS; columns++) {
        for (var j = 0u; j < OWN_BLOCKS; j++) { rights[j] = coopLoad<Right>(&d_kept_as_f16[d_kept_tile(key_block(first_key, j), columns)], SIDE_VECTORS); }
        for (var i = 0u; i < BLOCKS; i++) {
            let left = coopLoadT<Left>(&kept_as_f16[kept_tile(KEPT_SOLVED + i, columns)], SIDE_VECTORS);
            for (var j = 0u; j < OWN_BLOCKS; j++) { sums[i * BLOCKS + j] = coopMultiplyAdd(left, rights[j], sums[i * BLOCKS + j]); }
        }
    }
    for (var i = 0u; i < BLOCKS * OWN_BLOCKS; i++) { store_sums(sums[i / OWN_BLOCKS * BLOCKS + i % OWN_BLOCKS], own_regions, i / OWN_BLOCKS, i % OWN_BLOCKS); }
}

// The gradients of what was read, times the first state for those keys, and times the subgroup's block of what was solved.
fn multiply_readers(first_key: u32, subgroup: u32) {
    var sums: array<Sums, 2u * BLOCKS * RIGHTS>;
    for (var i = 0u; i < 2u * BLOCKS * RIGHTS; i++) { sums[i] = Sums(); }
    for (var columns = 0u; columns < VALUE_BLOCKS; columns++) {
        for (var j = 0u; j < OWN_BLOCKS + 1u; j++) {
            rights[j] = coopLoad<Right>(&kept_as_f16[kept_tile(select(KEPT_SOLVED + subgroup, key_block(first_key, j), j < OWN_BLOCKS), columns)], SIDE_VECTORS);
        }
        for (var i = FIRST_READER; i < 2u * BLOCKS; i++) {
            let left = coopLoadT<Left>(&d_kept_as_f16[d_kept_tile(KEPT_SOLVED + i, columns)], SIDE_VECTORS);
            for (var j = 0u; j < OWN_BLOCKS + 1u; j++) { sums[i * RIGHTS + j] = coopMultiplyAdd(left, rights[j], sums[i * RIGHTS + j]); }
        }
    }
    for (var i = FIRST_READER; i < 2u * BLOCKS; i++) {
        for (var j = 0u; j < OWN_BLOCKS; j++) { store_sums(sums[i * RIGHTS + j], own_regions, i, j); }
        store_sums(sums[i * RIGHTS + OWN_BLOCKS], 0u, i, subgroup);
    }
}

fn pair_sum(reader: u32, t: u32, s: u32) -> f32 {
    let quad = regions[reader * REGION + t * PITCH + s / 4u];
    return quad[s % 4u];
}

fn own_sum(reader: u32, t: u32) -> f32 { return regions[(own_regions + reader) * REGION + t * PITCH + lane / 4u][lane % 4u]; }

// Of the state before the chunk with its gradient after.
fn states_sum(key: u32) -> f32 {
    var sums = vec2f();
    for (var i = 0u; i < VALUE_BLOCKS * SIDE_VECTORS; i++) {
        let in_tile = key % SIDE * SIDE_VECTORS + i % SIDE_VECTORS;
        let state = kept[kept_tile(key_block(key, 0u), i / SIDE_VECTORS) + in_tile];
        let d_state = d_kept[d_kept_tile(key_block(key, 0u), i / SIDE_VECTORS) + in_tile];
        for (var e = 0u; e < 4u; e++) { sums += unpack2x16float(state[e]) * unpack2x16float(d_state[e]); }
    }
    return sums.x + sums.y;
}

fn row_of(t: u32) -> Row {
    let key = keys[t / STEP_ROWS];
    if RULE != LOW_RANK { return Row(key.q, -key.decay * key.k, key.decay); }
    if t % 2u == 0u { return Row(0.0, key.a, key.decay); }
    return Row(key.q, 0.0, 1.0);
}

fn reads_with_q(t: u32) -> bool { return (t + 1u) % STEP_ROWS == 0u; }

fn reads_with_r(t: u32) -> bool { return RULE != PLAIN && t % STEP_ROWS == 0u; }

// The state before the chunk is one more writer, whose gradient this takes and gives.
fn go_back(of_last: f32) -> f32 {
    var of_first = of_last;
    for (var turn = 0u; turn < CHUNK_ROWS; turn++) {
        let t = CHUNK_ROWS - 1u - turn;
        let row = row_of(t);
        for (var s = 0u; s < CHUNK_ROWS; s++) {
            if s <= t && reads_with_q(t) { writers[s] += row.q * pair_sum(BY_Q, t, s); }
            if s < t { writers[s] *= row.decay; }
            if s < t && reads_with_r(t) { writers[s] += row.r * pair_sum(BY_R, t, s); }
        }
        if reads_with_q(t) { of_first += row.q * own_sum(BY_Q, t); }
        of_first *= row.decay;
        if reads_with_r(t) { of_first += row.r * own_sum(BY_R, t); }
    }
    return of_first;
}

// The gradient of a decay's logarithm is the sum of all terms whose writer is before it and whose reader is not: those that are `under_way`.
fn go_forward(plane: Plane, first: u32, live: u32, key: u32, of_first: f32) {
    var under_way = of_first;
    var decayed = 1.0;
    var d = Key();
    for (var t = 0u; t < CHUNK_ROWS; t++) {
        let row = row_of(t);
        let turn = t / STEP_ROWS;
        let own = keys[turn];
        let beta = beta_of(plane, first + turn, turn < live);
        let writer = select(select(own.k, beta * own.k, RULE == DELTA), own.b, !reads_with_q(t));
        let d_writer = writers[t];
        var d_r = decayed * own_sum(BY_R, t);
        decayed *= row.decay;
        var d_q = decayed * own_sum(BY_Q, t) + writer * pair_sum(BY_Q, t, t);
        for (var s = 0u; s < CHUNK_ROWS; s++) {
            if s >= t { continue; }
            if reads_with_r(t) { d_r += writers[s] * pair_sum(BY_R, t, s); }
            writers[s] *= row.decay;
            if reads_with_q(t) { d_q += writers[s] * pair_sum(BY_Q, t, s); }
        }
        writers[t] = writer;

        if t % STEP_ROWS == 0u {
            // The delta rule reads the decayed state. Where nothing is left of the state, rounding leaves no gradient either.
            let before = under_way;
            if reads_with_r(t) { under_way -= row.r * d_r; }
            under_way = select(under_way, 0.0, row.decay == 0.0);
            d.decay = select(select(under_way, before, RULE == DELTA), 0.0, row.decay == 0.0 || turn >= live);
        }
        under_way += writer * d_writer;
        if RULE == DELTA { d.k = -row.decay * d_r; }
        if RULE == DELTA || !reads_with_q(t) { d.b = d_writer; } else { d.k = d_writer; }
        if !reads_with_q(t) {
            d.a = select(d_r, 0.0, is_reset(turn));
            continue;
        }
        d.q = d_q;
        under_way -= row.q * d_q;
        store_gradients(plane, first + turn, key, own.k, beta, d);
    }
}

@compute @workgroup_size(THREADS)
fn main(id: TileInvocation) {
    let group = flat_group(id.group, id.groups);
    record = group / div_ceil(KEY_WIDTH, THREADS);
    let plane = plane_of(record / chunk_count());
    if plane.row >= params.rows { return; }
    let subgroup = id.subgroup % SUBGROUPS;
    lane = id.lane % LANES;
    own_regions = 2u + 2u * subgroup;
    let first_key = group % div_ceil(KEY_WIDTH, THREADS) * THREADS + subgroup * LANES;
    let first = record % chunk_count() * CHUNK;
    let live = max(live_steps(plane.row), first) - first;

    multiply_writers(first_key);
    subgroupBarrier();
    for (var t = 0u; t < CHUNK_ROWS; t++) { writers[t] = own_sum(0u, t); }
    subgroupBarrier();
    multiply_readers(first_key, subgroup);
    let of_last = states_sum(first_key + lane);
    workgroupBarrier();
    load_keys(plane, first, live, first_key + lane);
    let of_first = go_back(of_last);
    // Without it, a compiler keeps all the sums that both ways read in registers.
    workgroupBarrier();
    go_forward(plane, first, live, first_key + lane, of_first);
}
