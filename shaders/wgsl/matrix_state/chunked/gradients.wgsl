// The gradients of all inputs but v, from what `carry.wgsl` has kept. A workgroup has some blocks of keys of one chunk.
//
// A sum over the columns gives each pair of rows its factor: the gradient of what the one has read, times what the other has solved.
// The state before the chunk is one more writer, and the gradient of the state after it one more reader.

enable f16;
enable wgpu_cooperative_matrix;

#import matrix_state/chunked/pairs
#import matrix_state/key_gradients chunked=true

const SUBGROUPS = PAIR_TILES;
const PITCH = SUBGROUPS * SIDE_VECTORS + 1u;

override THREADS = SUBGROUPS * LANES;
// The blocks of rows: what was solved, and the gradient of what each reader has read.
override KEPT_ROWS = (1u + READERS) * BLOCKS;
override FIRST_STAGE = KEPT_ROWS * SIDE * PITCH;
override SHARED_VECTORS = FIRST_STAGE + (1u + READERS) * SUBGROUPS * STAGE_VECTORS;

struct Params { kept_at: u32, d_kept_at: u32 }

@group(0) @binding(14) var<storage, read> kept: array<vec4f>;
@group(0) @binding(15) var<storage, read> d_kept: array<vec4f>;

// Of those rows with the state at the other end, and of the subgroup's pairs.
var<private> with_states: array<Sums, KEPT_ROWS>;
var<private> of_pairs: array<Sums, READERS>;
// This lane's part of the product of both states, for the key of its row.
var<private> of_states = 0.0;
var<private> d_readers: array<Octet, BLOCKS>;
var<private> d_writers: array<Octet, BLOCKS>;
var<private> d_betas: array<f32, BLOCKS>;
// The gradient of a decay's logarithm is the sum of all terms whose writer is before it and whose reader is not. This is how a row changes that sum.
var<private> changes: array<Octet, BLOCKS>;

// As many blocks of columns as there are subgroups.
fn rows_at(row: u32, column: u32) -> Tile { return tile_in(Tile(0u, PITCH), row, column); }

// The subgroup's own in f32, for which the levels have no registers to spare.
fn own_factors_at(reader: u32) -> Tile { return Tile(stage().start + (1u + reader) * SUBGROUPS * STAGE_VECTORS, STAGE_PITCH); }

// All, with a level's weights. They take the place of the rows.
fn factors_at(reader: u32, row: u32, column: u32) -> Tile { return tile_in(Tile(0u, PAIR_PITCH), reader * BLOCKS + row, column); }

fn kept_octet(is_gradient: bool, block: u32, column: u32) -> vec4f {
    let at = kept_at(record, block, column) + lane;
    if column >= VALUE_BLOCKS { return vec4f(); }
    if is_gradient { return d_kept[params.d_kept_at / PER_VECTOR + at]; }
    return kept[params.kept_at / PER_VECTOR + at];
}

fn multiply_columns(first: u32) {
    var rows: array<vec4f, 3u * BLOCKS>;
    var states: array<vec4f, 2u * SUBGROUPS>;
    for (var i = 0u; i < KEPT_ROWS; i++) {
        rows[i] = kept_octet(i >= BLOCKS, select(KEPT_SOLVED, KEPT_X, i / BLOCKS == 1u && ends_a_step()) + i % BLOCKS, first + subgroup);
    }
    for (var i = 0u; i < 2u * SUBGROUPS; i++) { states[i] = kept_octet(i % 2u == 1u, min(key_block, KEY_BLOCKS - 1u), first + i / 2u); }
    workgroupBarrier();
    for (var i = 0u; i < KEPT_ROWS; i++) { publish(rows_at(i, subgroup), rows[i]); }
    workgroupBarrier();
    for (var column = 0u; column < SUBGROUPS; column++) {
        if column >= VALUE_BLOCKS { continue; }
        of_states += sum_of(times(floats_of(states[2u * column]), floats_of(states[2u * column + 1u])));
        let state = as_right(states[2u * column], true);
        let d_state = as_right(states[2u * column + 1u], true);
        for (var i = 0u; i < KEPT_ROWS; i++) {
            let left = left_at(rows_at(i, column), false);
            if i < BLOCKS { with_states[i] = coopMultiplyAdd(left, d_state, with_states[i]); } else { with_states[i] = coopMultiplyAdd(left, state, with_states[i]); }
        }
        let solved = right_at(rows_at(writing_block(), column), true);
        for (var reader = 0u; reader < READERS; reader++) {
            of_pairs[reader] = coopMultiplyAdd(left_at(rows_at((1u + reader) * BLOCKS + reading_block(), column), false), solved, of_pairs[reader]);
        }
    }
}

fn decayed_reader(reader: u32, i: u32, decay: Octet) -> vec4f { return halves_of(times(decay, either(readers[i], -1.0 * writers[i], reader == 1u))); }

fn decayed_writer(i: u32) -> vec4f { return halves_of(betas[i] * times(until[i], writers[i])); }

// Keys that decay alike share their terms, so that one goes from lane to lane.
fn shared_out(own: Octet) -> Octet { return either(own, octet_of(sum_of(own) / f32(PER_VECTOR)), keys_decay_alike()); }

// Both ends of a pair round its vectors alike, so that its term cancels after the reader.
fn add_reading(reader: u32, i: u32, decay: Octet, sums: Sums) {
    let own = own_sums(sums);
    if reader == 0u { d_readers[i] += times(decay, own); } else { d_writers[i] -= times(decay, own); }
    changes[i] -= shared_out(times(floats_of(decayed_reader(reader, i, decay)), own));
}

fn add_writing(i: u32, sums: Sums) {
    let own = own_sums(sums);
    d_writers[i] += betas[i] * times(until[i], own);
    d_betas[i] += sum_of(times(writers[i], times(until[i], own)));
    changes[i] += shared_out(times(floats_of(decayed_writer(i)), own));
}

fn take_readers(half: u32) {
    var written: array<Right, BLOCKS>;
    for (var i = 0u; i < BLOCKS; i++) {
        written[i] = as_right(decayed_writer(i), false);
        for (var reader = 0u; reader < READERS; reader++) {
            var sums = Sums();
            for (var j = 0u; j < BLOCKS; j++) {
                if j <= i { sums = coopMultiplyAdd(left_at(factors_at(reader, i, j), false), written[j], sums); }
            }
            add_reading(reader, i, decay_since(i, half), sums);
        }
    }
}

fn take_writers(half: u32) {
    var sums: array<Sums, BLOCKS>;
    for (var i = 0u; i < BLOCKS; i++) {
        sums[i] = Sums();
        for (var reader = 0u; reader < READERS; reader++) {
            let read = as_right(decayed_reader(reader, i, decay_since(i, half)), false);
            for (var j = 0u; j < BLOCKS; j++) {
                if j <= i { sums[j] = coopMultiplyAdd(left_at(factors_at(reader, i, j), true), read, sums[j]); }
            }
        }
    }
    for (var i = 0u; i < BLOCKS; i++) { add_writing(i, sums[i]); }
}

fn take_level(half: u32) {
    workgroupBarrier();
    for (var reader = 0u; reader < READERS; reader++) {
        publish(factors_at(reader, reading_block(), writing_block()), halves_of(times(weights_of(half, reader), own_floats(own_factors_at(reader)))));
    }
    workgroupBarrier();
    take_readers(half);
    take_writers(half);
}

// Over the rows of a block.
struct Scanned { before: Octet, all: Octet }

fn scan_rows(own: Octet) -> Scanned {
    var sums = Scanned(Octet(), own);
    for (var level = 0u; level < LEVELS - 1u; level++) {
        let other = from_lane(sums.all, lane ^ (1u << level));
        sums = Scanned(sums.before + either(Octet(), other, is_in_later_half(0u, 1u << level)), sums.all + other);
    }
    return sums;
}

// Gives the terms of the state before the chunk.
fn add_states() -> Octet {
    join_all_halves();
    var read = Octet();
    for (var i = 0u; i < BLOCKS; i++) {
        for (var reader = 0u; reader < READERS; reader++) { add_reading(reader, i, since[i], with_states[(1u + reader) * BLOCKS + i]); }
        read -= changes[i];
        add_writing(i, with_states[i]);
    }
    if SIDE_VECTORS > 1u { of_states += subgroupShuffleXor(of_states, SIDE); }
    var passed = Octet();
    for (var e = 0u; e < PER_VECTOR; e++) { passed[e / 4u][e % 4u] = subgroupShuffle(of_states, own_column(0u) + e); }
    return scan_rows(read + either(Octet(), shared_out(times(decay_of_half(0u), passed)), own_row(0u) == SIDE - 1u)).all;
}

fn store_gradients(i: u32, under_way: Octet) {
    let step = own_step(i);
    // Where nothing is left of the state, rounding leaves no gradient either.
    let decay = own_decay(i);
    var d_decay = either(under_way, under_way - times(readers[i], d_readers[i]), RULE == LOW_RANK);
    for (var quad = 0u; quad < 2u; quad++) { d_decay[quad] = select(d_decay[quad], vec4f(), (decay[quad] == vec4f()) | vec4(step >= live)); }
    if step >= params.steps || own_key() >= KEY_WIDTH { return; }
    let start = start_of_keys(plane, step);
    if ends_a_step() {
        store_octet_of_d_q(start, own_key(), d_readers[i]);
        store_octet_of_d_k(start, own_key(), d_writers[i]);
    } else {
        store_octet_of_d_a(start, own_key(), either(d_readers[i], Octet(), is_reset(i)));
        store_octet_of_d_b(start, own_key(), d_writers[i]);
    }
    if lane % STEP_ROWS > 0u { return; }
    let octet = place_of(plane, step) * div_ceil(KEY_WIDTH, PER_VECTOR) + own_key() / PER_VECTOR;
    if DECAY_KIND == FOR_EACH_KEY { store_octet_of_d_decay(start, own_key(), d_decay); }
    if DECAY_KIND == FOR_EACH_HEAD { store_d_decay(octet, sum_of(d_decay)); }
    if RULE == DELTA { store_d_beta(octet, d_betas[i]); }
}

@compute @workgroup_size(THREADS)
fn main(id: TileInvocation) {
    join_subgroup(id);
    let group = flat_group(id.group, id.groups);
    record = group / div_ceil(KEY_BLOCKS, SUBGROUPS);
    key_block = group % div_ceil(KEY_BLOCKS, SUBGROUPS) * SUBGROUPS + subgroup;
    plane = plane_of(record / chunk_count());
    if plane.row >= params.rows { return; }
    live = live_steps(plane.row);
    for (var i = 0u; i < KEPT_ROWS; i++) { with_states[i] = Sums(); }
    for (var reader = 0u; reader < READERS; reader++) { of_pairs[reader] = Sums(); }
    for (var turn = 0u; turn != div_ceil(VALUE_BLOCKS, SUBGROUPS); turn++) { multiply_columns(turn * SUBGROUPS); }
    for (var reader = 0u; reader < READERS; reader++) { coopStoreT(of_pairs[reader], &tiles[own_factors_at(reader).start], STAGE_PITCH); }
    load_rows();
    var under_way = add_states();
    for (var i = 0u; i < BLOCKS; i++) { start_levels(i, own_decay(i)); }
    take_levels();
    var before: array<Octet, BLOCKS>;
    for (var i = 0u; i < BLOCKS; i++) {
        let sums = scan_rows(changes[i]);
        before[i] = under_way + sums.before;
        under_way += sums.all;
    }
    for (var i = 0u; i < BLOCKS; i++) { store_gradients(i, before[i]); }
}
