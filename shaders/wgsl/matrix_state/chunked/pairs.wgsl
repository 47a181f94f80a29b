// The decay between a row of a chunk that writes the state and a later one that reads it. A subgroup has one block of keys, in all rows.
//
// To multiply all pairs on matrices, their decay must be a factor for each row. Dividing by a running product would overflow. So pairs
// are taken in levels, by the halves of the smallest aligned run of rows that has both: the writer decays until the run's middle, and the
// reader since. A first level, with no halves, has the pairs within a step. Where all keys decay alike it takes every pair, with the
// decay as its weight.

#import matrix_state/chunked/tiles
#import matrix_state/inputs
#import matrix_state/chunked/octets name=q upper=Q width=KEY_WIDTH
#import matrix_state/chunked/octets name=k upper=K width=KEY_WIDTH
#import matrix_state/chunked/octets name=decay upper=DECAY width=KEY_WIDTH
#import matrix_state/chunked/octets name=a upper=A width=KEY_WIDTH
#import matrix_state/chunked/octets name=b upper=B width=KEY_WIDTH

const LEVELS = countTrailingZeros(ROWS);
// The first subgroups each have a tile of the pairs.
const PAIR_TILES = BLOCKS * BLOCKS;
const PAIR_PITCH = BLOCKS * SIDE_VECTORS + 1u;

// A row reads with q or a, and under the delta rule also with minus k.
override READERS = 1u + RULE % LOW_RANK;

struct Gates { decay: f32, beta: f32 }

var<workgroup> gates: array<Gates, ROWS>;

var<private> plane: Plane;
var<private> record: u32;
var<private> live: u32;
var<private> key_block: u32;
var<private> readers: array<Octet, BLOCKS>;
// k or b.
var<private> writers: array<Octet, BLOCKS>;
var<private> betas: array<f32, BLOCKS>;
// The decay in a row's half of this level: before its reading, and after its writing.
var<private> since: array<Octet, BLOCKS>;
var<private> until: array<Octet, BLOCKS>;

fn keys_decay_alike() -> bool { return DECAY_KIND != FOR_EACH_KEY && RULE != LOW_RANK; }

fn reading_block() -> u32 { return subgroup % PAIR_TILES / BLOCKS; }

fn writing_block() -> u32 { return subgroup % BLOCKS; }

fn own_key() -> u32 { return own_column(key_block); }

fn own_step(block: u32) -> u32 { return record % chunk_count() * CHUNK + own_row(block) / STEP_ROWS; }

// So that loads need no test.
fn step_to_load(block: u32) -> u32 { return min(own_step(block), params.steps - 1u); }

fn is_reset(block: u32) -> bool { return own_step(block) < live && starts_anew(plane, step_to_load(block)); }

fn fetch_decay(block: u32) -> Octet {
    var bits = Octet();
    if decays(FOR_EACH_KEY) { bits = fetch_octet_of_decay(start_of_keys(plane, step_to_load(block)), own_key()); }
    if decays(FOR_EACH_HEAD) { bits[0].x = bitcast<f32>(word_of_decay(place_of(plane, step_to_load(block)))); }
    return bits;
}

// Of the row's step.
fn widen_decay_of(block: u32, bits: Octet) -> Octet {
    let is_live = own_step(block) < live;
    let of_head = select(0.0, widen_decay(bitcast<u32>(bits[0].x), place_of(plane, step_to_load(block))), is_live && DECAY_KIND == FOR_EACH_HEAD);
    let logarithms = either(octet_of(of_head), widen_octet_of_decay(bits, own_key(), is_live), DECAY_KIND == FOR_EACH_KEY);
    return either(Octet(exp_or_nan(logarithms[0]), exp_or_nan(logarithms[1])), Octet(), is_reset(block));
}

fn own_decay(block: u32) -> Octet { return widen_decay_of(block, fetch_decay(block)); }

// Only a reads before its step's decay.
fn start_levels(block: u32, decay: Octet) {
    since[block] = either(octet_of(1.0), decay, ends_a_step());
    until[block] = octet_of(1.0);
}

struct Fetched { q: Octet, k: Octet, a: Octet, b: Octet, decay: Octet, beta: u32 }

// Rows past the length neither read nor write. The gates are there after a barrier.
fn load_rows() {
    var rows: array<Fetched, BLOCKS>;
    for (var i = 0u; i < BLOCKS; i++) {
        let step = step_to_load(i);
        rows[i].q = fetch_octet_of_q(start_of_q(plane, step), own_key());
        rows[i].k = fetch_octet_of_k(start_of_k(plane, step), own_key());
        rows[i].decay = fetch_decay(i);
        if is_delta() { rows[i].beta = word_of_beta(place_of(plane, step)); }
        if is_low_rank() {
            rows[i].a = fetch_octet_of_a(start_of_keys(plane, step), own_key());
            rows[i].b = fetch_octet_of_b(start_of_keys(plane, step), own_key());
        }
    }
    for (var i = 0u; i < BLOCKS; i++) {
        let is_live = own_step(i) < live;
        readers[i] = either(widen_octet_of_a(rows[i].a, own_key(), is_live && !is_reset(i)), widen_octet_of_q(rows[i].q, own_key(), is_live), ends_a_step());
        writers[i] = either(widen_octet_of_b(rows[i].b, own_key(), is_live), widen_octet_of_k(rows[i].k, own_key(), is_live), ends_a_step());
        betas[i] = select(1.0, widen_beta(rows[i].beta, place_of(plane, step_to_load(i))), is_live && RULE == DELTA);
        start_levels(i, widen_decay_of(i, rows[i].decay));
        if subgroup == 0u && lane < SIDE { gates[own_row(i)] = Gates(since[i][0].x, betas[i]); }
    }
}

fn decay_since(block: u32, half: u32) -> Octet { return either(since[block], octet_of(1.0), half == 0u); }

// Of a row's whole half, if the row ends a step.
fn decay_of_half(block: u32) -> Octet { return times(since[block], until[block]); }

fn from_lane(own: Octet, other: u32) -> Octet {
    if keys_decay_alike() { return octet_of(subgroupShuffle(own[0].x, other)); }
    return Octet(subgroupShuffle(own[0], other), subgroupShuffle(own[1], other));
}

fn is_in_later_half(block: u32, half: u32) -> bool { return (own_row(block) & half) != 0u; }

// To the next level. After the last, the decays reach the chunk's ends.
fn join_halves(half: u32) {
    var others: array<Octet, BLOCKS>;
    for (var i = 0u; i < BLOCKS; i++) { others[i] = from_lane(decay_of_half(i), (lane ^ (half % SIDE)) | (STEP_ROWS - 1u)); }
    if half == SIDE {
        since[1] = times(since[1], others[0]);
        until[0] = times(until[0], others[1]);
        return;
    }
    for (var i = 0u; i < BLOCKS; i++) {
        if (lane & half) != 0u { since[i] = times(since[i], others[i]); } else { until[i] = times(until[i], others[i]); }
    }
}

fn join_all_halves() {
    for (var level = 0u; level < LEVELS; level++) {
        if (1u << level) >= STEP_ROWS { join_halves(1u << level); }
    }
}

// A bit for each row that a row reads at a level. Within a step, only q reads what is written.
fn rows_read(t: u32, half: u32, reader: u32) -> u32 {
    if half > 0u { return select(0u, ((1u << half) - 1u) << (t & ~(2u * half - 1u)), (t & half) != 0u); }
    let of_step = select(0u, (2u * STEP_ROWS - 1u) << (t + 1u - STEP_ROWS), reader == 0u && ends_a_step());
    return of_step | select(0u, (1u << t) - 1u, keys_decay_alike());
}

// Of this lane's octet of the pairs.
fn weights_of(half: u32, reader: u32) -> Octet {
    let t = own_row(reading_block());
    let first = own_column(writing_block());
    let pairs = rows_read(t, half, reader) >> first;
    var between = 1.0;
    for (var s = PER_VECTOR; s < ROWS; s++) { between *= select(1.0, gates[s].decay, keys_decay_alike() && first + PER_VECTOR <= s && s <= t); }
    var weights = Octet();
    for (var turn = 0u; turn < PER_VECTOR; turn++) {
        let e = PER_VECTOR - 1u - turn;
        weights[e / 4u][e % 4u] = select(0.0, between, (pairs & (1u << e)) != 0u);
        between *= select(1.0, gates[first + e].decay, keys_decay_alike() && first + e <= t);
    }
    return weights;
}

// Calls the kernel's `take_level` with the rows in a half, for each level that has pairs. Leaves the decays at the chunk's ends.
fn take_levels() {
    if keys_decay_alike() {
        take_level(0u);
        join_all_halves();
        return;
    }
    for (var half = 0u; half != ROWS; half = max(2u * half, STEP_ROWS)) {
        take_level(half);
        if half > 0u { join_halves(half); }
    }
}
