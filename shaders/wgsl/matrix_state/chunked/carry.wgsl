// Takes the state from chunk to chunk on cooperative matrices. Its gradient goes back through the transposes of the same operands:
//
//     dE = P' dY + W dS        dS = decay dS + Q' dY + R' dE
//
// A workgroup has some columns of one head. Its state stays in f32, and is rounded to be multiplied. Each subgroup has a part of
// that, and a block of rows. Its count of instructions bounds a chunk's time. Products and fetches are in no branch,
// where NVIDIA would keep matrices in memory and wait for each fetch at once.

enable f16;
enable wgpu_cooperative_matrix;

#aliased
#import matrix_state/chunked/tiles
#import matrix_state/ends
#import matrix_state/chunked/octets name=x upper=X width=VALUE_WIDTH

const SUBGROUPS = 2u * BLOCKS;

// The blocks of columns, and those in a subgroup's rows. Unless two subgroups make E and two make Y, they share them out.
override ACROSS: u32;
override OWN_ACROSS: u32;
// Whether all operands of a chunk are in registers, and those of the next in flight.
override LOADS_AHEAD: bool;
// Then the forward pass gives what was solved, in place of y.
override KEEPS: bool;

override THREADS = SUBGROUPS * LANES;
override OWN_BLOCKS = (KEY_BLOCKS + SUBGROUPS - 1u) / SUBGROUPS;
override OWN_TILES = OWN_BLOCKS * ACROSS;
// A subgroup's operands: for its rows with the state and with the chunk, and for its state with X and with E.
override WITH_CHUNK = KEY_BLOCKS;
override STATE_SLOTS = OWN_BLOCKS * BLOCKS;
override WITH_X = WITH_CHUNK + BLOCKS;
override WITH_E = WITH_X + STATE_SLOTS;
override SLOTS = WITH_E + STATE_SLOTS;
override PITCH = ACROSS * SIDE_VECTORS / 2u * 2u + 1u;
override FIRST_STAGE = (KEPT_X + BLOCKS) * SIDE * PITCH;
override SHARED_VECTORS = FIRST_STAGE + SUBGROUPS * STAGE_VECTORS;

struct Params { operands_at: u32, kept_at: u32 }

@group(0) @binding(13) var<storage, read> operands: array<vec4f>;
@group(0) @binding(13) var<storage, read> operands_decays: array<f32>;
@group(0) @binding(14) var<storage, read_write> kept: array<vec4f>;

var<private> plane: Plane;
var<private> live: u32;
var<private> first_block: u32;
var<private> state: array<Octet, OWN_TILES>;
var<private> state_sums: array<Sums, OWN_TILES>;
var<private> row_sums: array<Sums, OWN_ACROSS>;
var<private> fetched: array<vec4f, SLOTS>;
var<private> held: array<Left, SLOTS>;
var<private> fetched_x: array<Octet, OWN_ACROSS>;
var<private> x_rows: array<Octet, OWN_ACROSS>;
var<private> decays: array<f32, OWN_BLOCKS>;

// The plain rule's E is V, which waits for nothing.
fn multiplies_x() -> bool { return BACKWARD || RULE == PLAIN; }

fn only_keeps() -> bool { return RULE == PLAIN && KEEPS && !BACKWARD; }

fn makes_e_and_y() -> bool { return RULE != PLAIN && !KEEPS; }

fn has_x() -> bool { return OWN_ACROSS < ACROSS || subgroup < BLOCKS; }

fn row_block() -> u32 { return subgroup % BLOCKS; }

fn own_across(i: u32) -> u32 { return select(0u, subgroup / BLOCKS * OWN_ACROSS, OWN_ACROSS < ACROSS) + i; }

fn own_value(across: u32) -> u32 { return own_column(first_block + across); }

fn has_block(i: u32) -> bool { return (i + 1u) * SUBGROUPS <= KEY_BLOCKS || i * SUBGROUPS + subgroup < KEY_BLOCKS; }

fn own_block(i: u32) -> u32 { return select(0u, i * SUBGROUPS + subgroup, has_block(i)); }

// The state, E and X, in the order in which they are kept.
fn rights_at(block: u32, across: u32) -> Tile { return tile_in(Tile(0u, PITCH), block, across); }

fn chunk_of(turn: u32) -> u32 {
    let last_turn = chunk_count() - 1u;
    return select(min(turn, last_turn), last_turn - min(turn, last_turn), BACKWARD);
}

// The step of this lane's row, or none for a row of b.
fn own_step(turn: u32) -> u32 { return select(ABSENT, chunk_of(turn) * CHUNK + own_row(row_block()) / STEP_ROWS, ends_a_step()); }

// The division tells the compiler that later tiles can share this address.
fn own_vector_at(at: u32, vector: u32) -> u32 { return (at + PER_VECTOR * (vector + lane)) / PER_VECTOR; }

fn is_used(slot: u32) -> bool {
    if slot < WITH_X { return !only_keeps(); }
    return select(RULE != PLAIN, multiplies_x(), slot < WITH_E);
}

fn is_transposed(slot: u32) -> bool { return slot >= select(WITH_X, WITH_CHUNK, KEEPS); }

// The tile of an operand: what depends on the subgroup, and what on the slot.
fn tile_of(slot: u32) -> vec2u {
    if slot < WITH_CHUNK { return vec2u(key_tile(select(select(OF_Q, OF_R, RULE != PLAIN && (KEEPS || has_x())), OF_W, BACKWARD) + row_block(), 0u), slot); }
    if slot < WITH_X && !KEEPS { return vec2u(response_tile(OF_P + row_block(), 0u), slot - WITH_CHUNK); }
    if slot < WITH_X { return vec2u(row_block(), response_tile(select(OF_T, OF_P, BACKWARD) + slot - WITH_CHUNK, 0u)); }
    let i = (slot - WITH_X) / BLOCKS % OWN_BLOCKS;
    let rows = select(OF_W, select(OF_R, OF_Q, slot < WITH_E), BACKWARD) + (slot - WITH_X) % BLOCKS;
    return select(vec2u(0u, key_tile(rows, 0u)), vec2u(subgroup, key_tile(rows, i * SUBGROUPS)), has_block(i));
}

fn fetch_operands(turn: u32, first_slot: u32, end_slot: u32) {
    for (var slot = 0u; slot < SLOTS; slot++) {
        let first = own_vector_at(params.operands_at, operand_at(record_of(plane, chunk_of(turn)), tile_of(slot).x));
        if is_used(slot) && first_slot <= slot && slot < end_slot { fetched[slot] = operands[first + tile_of(slot).y * LANES]; }
    }
}

// A wait for one load may be a wait for all, so they start together, once the last are taken.
fn fetch(turn: u32) {
    for (var i = 0u; i < OWN_ACROSS; i++) {
        if has_x() { fetched_x[i] = fetch_octet_of_x(start_of_x(plane, min(own_step(turn), params.steps - 1u)), own_value(own_across(i))); }
    }
    if LOADS_AHEAD { fetch_operands(turn, 0u, SLOTS); }
}

// They come with the next chunk's fetch, and are used last. A use between the two would wait for that.
fn fetch_decays(turn: u32) {
    let first = params.operands_at / 2u + 4u * operand_at(record_of(plane, chunk_of(turn)), OPERAND_TILES);
    for (var i = 0u; i < OWN_BLOCKS; i++) { decays[i] = operands_decays[first + own_row(own_block(i))]; }
}

fn hold(slot: u32) { held[slot] = as_left(fetched[slot], is_transposed(slot)); }

fn add_to_rows(slot: u32, block: u32) {
    if !LOADS_AHEAD { hold(slot); }
    for (var i = 0u; i < OWN_ACROSS; i++) { row_sums[i] = coopMultiplyAdd(held[slot], right_at(rights_at(block, own_across(i)), false), row_sums[i]); }
}

fn add_chunk_to_rows(first_right: u32) {
    for (var block = 0u; block < BLOCKS; block++) { add_to_rows(WITH_CHUNK + block, first_right + block); }
}

fn add_to_state(first_slot: u32, first_right: u32) {
    for (var i = 0u; i < STATE_SLOTS; i++) {
        if !LOADS_AHEAD { hold(first_slot + i); }
        for (var across = 0u; across < ACROSS; across++) {
            let into = i / BLOCKS * ACROSS + across;
            state_sums[into] = coopMultiplyAdd(held[first_slot + i], right_at(rights_at(first_right + i % BLOCKS, across), false), state_sums[into]);
        }
    }
}

fn keep(turn: u32, block: u32, across: u32, own: Octet) {
    if KEEPS && given(params.kept_at) && (VALUE_BLOCKS % ACROSS == 0u || first_block + across < VALUE_BLOCKS) {
        kept[own_vector_at(params.kept_at, kept_at(record_of(plane, chunk_of(turn)), block, first_block)) + across * LANES] = halves_of(own);
    }
}

fn store_rows(step: u32, across: u32, rows: Octet) {
    let column = own_value(across);
    if step >= params.steps || column >= VALUE_WIDTH || !given(params.y_at) { return; }
    let row = either(Octet(), rows, step < live);
    let at = (params.y_at + place_of(plane, step) * VALUE_WIDTH + column) / PER_VECTOR;
    if IN_OCTETS && Y_TYPE == F16 {
        y_quads[at] = bitcast<vec4u>(halves_of(row));
        return;
    }
    for (var quad = 0u; quad < 2u; quad++) {
        if IN_OCTETS {
            y_quads[2u * at + quad] = bitcast<vec4u>(row[quad]);
        } else {
            store_y_pair(place_of(plane, step), column + 4u * quad, row[quad].xy);
            store_y_pair(place_of(plane, step), column + 4u * quad + 2u, row[quad].zw);
        }
    }
}

fn begin_chunk(turn: u32) {
    for (var i = 0u; i < OWN_TILES; i++) {
        if has_block(i / ACROSS) {
            if !only_keeps() { publish(rights_at(own_block(i / ACROSS), i % ACROSS), halves_of(state[i])); }
            keep(turn, own_block(i / ACROSS), i % ACROSS, state[i]);
        }
        state_sums[i] = Sums();
    }
    for (var i = 0u; i < OWN_ACROSS; i++) {
        x_rows[i] = widen_octet_of_x(fetched_x[i], own_value(own_across(i)), own_step(turn) < live);
        if multiplies_x() && has_x() {
            publish(rights_at(KEPT_X + row_block(), own_across(i)), halves_of(x_rows[i]));
            keep(turn, select(KEPT_SOLVED, KEPT_X, BACKWARD) + row_block(), own_across(i), x_rows[i]);
        }
        row_sums[i] = Sums();
    }
    for (var slot = 0u; slot < SLOTS; slot++) {
        if LOADS_AHEAD && is_used(slot) { hold(slot); }
    }
    if !LOADS_AHEAD { fetch_operands(turn, 0u, WITH_E); }
    fetch_decays(turn);
    fetch(turn + 1u);
}

fn read_state(turn: u32) {
    if multiplies_x() { add_to_state(WITH_X, KEPT_X); }
    if only_keeps() { return; }
    for (var block = 0u; block < KEY_BLOCKS; block++) { add_to_rows(block, block); }
    if multiplies_x() { add_chunk_to_rows(KEPT_X); }
    if !LOADS_AHEAD { fetch_operands(turn, WITH_E, SLOTS); }
    if !has_x() { return; }
    for (var i = 0u; i < OWN_ACROSS; i++) {
        let sums = own_sums(row_sums[i]);
        let own = either(x_rows[i] + sums, sums, multiplies_x());
        if RULE != PLAIN { publish(rights_at(KEPT_SOLVED + row_block(), own_across(i)), halves_of(own)); }
        if RULE != PLAIN && BACKWARD { keep(turn, KEPT_SOLVED + row_block(), own_across(i), own); }
        if multiplies_x() { store_rows(own_step(turn), own_across(i), own); }
    }
}

fn end_chunk(turn: u32) {
    if RULE != PLAIN { add_to_state(WITH_E, KEPT_SOLVED); }
    for (var i = 0u; i < OWN_ACROSS; i++) {
        if KEEPS { row_sums[i] = Sums(); }
    }
    if !multiplies_x() { add_chunk_to_rows(KEPT_SOLVED); }
    for (var i = 0u; i < OWN_TILES; i++) {
        let sums = own_sums(state_sums[i]);
        for (var quad = 0u; quad < 2u; quad++) { state[i][quad] = fma(vec4f(decays[i / ACROSS]), state[i][quad], sums[quad]); }
    }
    if multiplies_x() || has_x() == makes_e_and_y() { return; }
    for (var i = 0u; i < OWN_ACROSS; i++) {
        let own = own_sums(row_sums[i]);
        if KEEPS { keep(turn, KEPT_SOLVED + row_block(), own_across(i), own); } else { store_rows(own_step(turn), own_across(i), own); }
    }
}

@compute @workgroup_size(THREADS)
fn main(id: TileInvocation) {
    join_subgroup(id);
    let group = flat_group(id.group, id.groups);
    let number = group / div_ceil(VALUE_BLOCKS, ACROSS);
    first_block = group % div_ceil(VALUE_BLOCKS, ACROSS) * ACROSS;
    plane = plane_of(number);
    if plane.row >= params.rows { return; }
    live = live_steps(plane.row);
    fetch(0u);
    // A product with zero would not clear what is no number.
    let is_cleared = !BACKWARD && live > 0u && starts_anew(plane, 0u);
    for (var i = 0u; i < 2u * OWN_TILES; i++) {
        let key = select(own_row(own_block(i / 2u / ACROSS)), KEY_WIDTH, is_cleared);
        let column = own_value(i / 2u % ACROSS) + i % 2u * 4u;
        state[i / 2u][i % 2u] = vec4f(first_pair(number, key, column), first_pair(number, key, column + 2u));
    }
    let turns = chunk_count();
    for (var turn = 0u; turn < turns; turn++) {
        begin_chunk(turn);
        workgroupBarrier();
        read_state(turn);
        workgroupBarrier();
        end_chunk(turn);
    }
    for (var i = 0u; i < 2u * OWN_TILES; i++) {
        let key = select(KEY_WIDTH, own_row(own_block(i / 2u / ACROSS)), has_block(i / 2u / ACROSS));
        let column = own_value(i / 2u % ACROSS) + i % 2u * 4u;
        store_last_pair(number, key, column, state[i / 2u][i % 2u].xy);
        store_last_pair(number, key, column + 2u, state[i / 2u][i % 2u].zw);
    }
}
