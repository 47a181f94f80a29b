// Makes the operands of all chunks side by side, a workgroup for each. With the products A of R's vectors with the earlier
// writers, those B of Q's, and the writers U as the chunk ends:
//
//     T = (I - A)⁻¹        P = B T        W = T' U
//
// The plain rule has no R, so its T is the identity.

enable f16;
enable wgpu_cooperative_matrix;

#import matrix_state/chunked/pairs
#import matrix_state/length_fault

const SUMS_PITCH = ROWS / 4u + 1u;
// The stages take the place of the vectors, once those are multiplied.
const FIRST_STAGE = 0u;

override KEEPS: bool;

override SUBGROUPS = max(KEY_BLOCKS, PAIR_TILES);
override THREADS = SUBGROUPS * LANES;
override PITCH = SUBGROUPS * SIDE_VECTORS / 2u * 2u + 1u;
override FIRST_SUM = 2u * ROWS * PITCH;
override FIRST_RESPONSE = FIRST_SUM + 2u * ROWS * SUMS_PITCH;
override SHARED_VECTORS = FIRST_RESPONSE + min(RULE, 1u) * 2u * ROWS * PAIR_PITCH;

struct Params { operands_at: u32 }

@group(0) @binding(9) var<storage, read_write> operands: array<vec4f>;

var<private> products: array<Octet, READERS>;

// The readers, and then the writers. In a later half, those are the delta rule's readers.
fn vectors_at(row: u32, keys: u32) -> Tile { return tile_in(Tile(0u, PITCH), row, keys); }

// In f32. A takes the place of the second reader's.
fn own_sums_at(reader: u32) -> Tile { return Tile(FIRST_SUM + (reader * ROWS + reading_block() * SIDE) * SUMS_PITCH + writing_block() * SIDE / 4u, SUMS_PITCH); }

// B in the place of P.
fn responses_at(row: u32, column: u32) -> Tile { return tile_in(Tile(FIRST_RESPONSE, PAIR_PITCH), row, column); }

fn store(at: u32, vector: vec4f) { operands[params.operands_at / PER_VECTOR + at] = vector; }

fn store_keys(row: u32, own: Octet) {
    if key_block < KEY_BLOCKS { store(operand_at(record, key_tile(row, key_block)) + lane, halves_of(own)); }
}

fn store_p(own: Octet) { store(operand_at(record, response_tile(OF_P + reading_block(), writing_block())) + lane, halves_of(own)); }

fn take_level(half: u32) {
    for (var i = 0u; i < BLOCKS; i++) {
        publish(vectors_at(i, key_block), halves_of(times(readers[i], decay_since(i, half))));
        publish(vectors_at(BLOCKS + i, key_block), halves_of(times(writers[i], either(until[i], since[i], RULE == DELTA && is_in_later_half(i, half)))));
    }
    workgroupBarrier();
    if subgroup < PAIR_TILES {
        var sums: array<Sums, 2>;
        for (var reader = 0u; reader < READERS; reader++) { sums[reader] = Sums(); }
        for (var keys = 0u; keys < KEY_BLOCKS; keys++) {
            let right = right_at(vectors_at(BLOCKS + writing_block(), keys), true);
            for (var reader = 0u; reader < READERS; reader++) {
                sums[reader] = coopMultiplyAdd(left_at(vectors_at(reader * BLOCKS + reading_block(), keys), false), right, sums[reader]);
            }
        }
        for (var reader = 0u; reader < READERS; reader++) { coopStoreT(sums[reader], &tiles[own_sums_at(reader).start], SUMS_PITCH); }
    }
    workgroupBarrier();
    if subgroup < PAIR_TILES {
        for (var reader = 0u; reader < READERS; reader++) { products[reader] += times(weights_of(half, reader), own_floats(own_sums_at(reader))); }
    }
}

fn publish_products() {
    var shares = Octet();
    for (var e = 0u; e < PER_VECTOR; e++) { shares[e / 4u][e % 4u] = select(1.0, gates[own_column(writing_block()) + e].beta, RULE == DELTA); }
    publish(responses_at(OF_P + reading_block(), writing_block()), halves_of(either(Octet(), times(shares, products[0]), ends_a_step())));
    let a = either(either(products[0], Octet(), ends_a_step()), -1.0 * times(shares, products[READERS - 1u]), RULE == DELTA);
    for (var quad = 0u; quad < 2u; quad++) { tiles[own_floats_at(own_sums_at(1u)) + quad] = a[quad]; }
}

// One column of T, by forward substitution in f32.
fn solve(s: u32) {
    var column: array<vec4f, ROWS / 4u>;
    for (var t = 0u; t < ROWS; t++) {
        var terms = vec4f();
        for (var quad = 0u; quad < ROWS / 4u; quad++) {
            if 4u * quad < t && t % STEP_ROWS == 0u { terms += tiles[FIRST_SUM + (ROWS + t) * SUMS_PITCH + quad] * column[quad]; }
        }
        column[t / 4u][t % 4u] = f32(s == t) + dot(terms, vec4f(1.0));
    }
    for (var octet = 0u; octet < ROWS / PER_VECTOR; octet++) {
        let halves = halves_of(Octet(column[2u * octet], column[2u * octet + 1u]));
        tiles[responses_at(OF_T, 0u).start + s * PAIR_PITCH + octet] = halves;
        if KEEPS { store(operand_at(record, response_tile(OF_T + s / SIDE, octet / SIDE_VECTORS)) + octet % SIDE_VECTORS * SIDE + s % SIDE, halves); }
    }
}

fn store_readers() {
    for (var i = 0u; i < BLOCKS; i++) {
        let decayed = times(readers[i], since[i]);
        store_keys(OF_Q + i, either(Octet(), decayed, ends_a_step()));
        if RULE == DELTA { store_keys(OF_R + i, -1.0 * times(writers[i], since[i])); }
        if RULE == LOW_RANK { store_keys(OF_R + i, either(decayed, Octet(), ends_a_step())); }
    }
    for (var quad = 0u; quad < 2u; quad++) {
        if key_block < KEY_BLOCKS && own_row(0u) == SIDE - 1u { store(operand_at(record, OPERAND_TILES) + own_key() / 4u + quad, decay_of_half(0u)[quad]); }
    }
}

fn store_responses() {
    var decayed: array<Right, BLOCKS>;
    var p = Sums();
    for (var i = 0u; i < BLOCKS; i++) {
        decayed[i] = as_right(halves_of(betas[i] * times(writers[i], until[i])), false);
        p = coopMultiplyAdd(left_at(responses_at(OF_P + reading_block(), i), false), right_at(responses_at(OF_T + writing_block(), i), true), p);
    }
    for (var i = 0u; i < BLOCKS; i++) {
        var w = Sums();
        for (var j = i; j < BLOCKS; j++) { w = coopMultiplyAdd(left_at(responses_at(OF_T + i, j), false), decayed[j], w); }
        store_keys(OF_W + i, own_sums(w));
    }
    if subgroup < PAIR_TILES { store_p(own_sums(p)); }
}

@compute @workgroup_size(THREADS)
fn main(id: TileInvocation) {
    join_subgroup(id);
    record = flat_group(id.group, id.groups);
    plane = plane_of(record / chunk_count());
    if plane.row >= params.rows { return; }
    live = live_steps(plane.row);
    key_block = subgroup;
    load_rows();
    for (var reader = 0u; reader < READERS; reader++) { products[reader] = Octet(); }
    take_levels();
    let thread = subgroup * LANES + lane;
    store_readers();
    if RULE == PLAIN {
        if subgroup < PAIR_TILES { store_p(products[0]); }
        for (var i = 0u; i < BLOCKS; i++) { store_keys(OF_W + i, times(writers[i], until[i])); }
    } else {
        if subgroup < PAIR_TILES { publish_products(); }
        workgroupBarrier();
        if thread < ROWS { solve(thread); }
        workgroupBarrier();
        store_responses();
    }
    if thread == 0u { check_length(plane.row); }
}
