// Takes the state from chunk to chunk on cooperative matrices. Its gradient goes back through the transposes of the same operands:
//
//     dE = P' dY + W' dS        dS = decay dS + Q' dY + R' dE
//
// A workgroup has some columns of one head. Its state stays in f32, with a row of eight from each tile in a lane, and passes through
// shared memory in f16 to be multiplied. Two subgroups make E and two make Y. Each operand is used once, so it comes straight from memory.

enable f16;
enable wgpu_cooperative_matrix;

#aliased
#import common/matrices
#import matrix_state/chunked/operands
#import matrix_state/ends
#import matrix_state/sizes

const SUBGROUPS = 2u * BLOCKS;
const STAGE_PITCH = SIDE / 4u + 1u;

// The blocks of columns.
override ACROSS: u32;
// Whether the operands of the next chunk are in flight, in the registers that this one's have left.
override LOADS_AHEAD: bool;
// Then the forward pass gives what was solved, in place of y.
override KEEPS: bool;

override THREADS = SUBGROUPS * LANES;
override OWN_BLOCKS = (KEY_BLOCKS + SUBGROUPS - 1u) / SUBGROUPS;
override OWN_TILES = OWN_BLOCKS * ACROSS;
override SUMS = OWN_TILES + ACROSS;
// A subgroup's operands: for its rows with the state and with the chunk, and for its state with E and with X.
override WITH_CHUNK = KEY_BLOCKS;
override WITH_E = WITH_CHUNK + BLOCKS;
override WITH_X = WITH_E + OWN_BLOCKS * BLOCKS;
override SLOTS = WITH_X + OWN_BLOCKS * BLOCKS;
// In vectors. The odd pitch spreads the rows over all banks.
override PITCH = ACROSS * SIDE_VECTORS / 2u * 2u + 1u;
override FIRST_STAGE = (KEPT_X + BLOCKS) * SIDE * PITCH;
override SHARED_VECTORS = FIRST_STAGE + SUBGROUPS * SIDE * STAGE_PITCH;

struct Params { operands_at: u32, kept_at: u32 }

@group(0) @binding(13) var<storage, read> operands: array<vec4f>;
@group(0) @binding(14) var<storage, read_write> kept: array<vec4u>;

// The state, E and X in the order in which they are kept, and a stage for each subgroup. Vectors of halves are only moved.
var<workgroup> rights: array<vec4f, SHARED_VECTORS>;
// For the loads of matrices; spirv-build joins each to its array.
var<private> rights_as_f16: array<f16, 1>;
var<private> operands_as_f16: array<f16, 1>;

var<private> subgroup: u32;
var<private> lane: u32;
var<private> plane: Plane;
var<private> first_block: u32;
var<private> record: u32;
var<private> next_record: u32;
var<private> state: array<mat2x4f, OWN_TILES>;
var<private> sums: array<Sums, SUMS>;
var<private> held: array<Left, SLOTS>;
var<private> x_bits: array<array<vec4u, 2>, ACROSS>;

fn own_block(i: u32) -> u32 { return min(i * SUBGROUPS + subgroup, KEY_BLOCKS - 1u); }

fn has_block(i: u32) -> bool { return KEY_BLOCKS % SUBGROUPS == 0u || i * SUBGROUPS + subgroup < KEY_BLOCKS; }

fn own_row(block: u32) -> u32 { return block * SIDE + lane / SIDE_VECTORS; }

fn own_column(across: u32) -> u32 { return (first_block + across) * SIDE + lane % SIDE_VECTORS * PER_VECTOR; }

fn makes_e() -> bool { return subgroup < BLOCKS; }

fn tile_of(slot: u32) -> u32 {
    let rows = subgroup % BLOCKS;
    if slot < WITH_CHUNK { return select(reader_tile(subgroup, slot), writer_tile(slot, rows), BACKWARD); }
    if slot < WITH_E { return select(response_tile(select(OF_P, OF_T, KEEPS) + rows, slot - WITH_CHUNK), response_tile(OF_P + slot - WITH_CHUNK, rows), BACKWARD); }
    let keys = own_block((slot - WITH_E) / BLOCKS % OWN_BLOCKS);
    let block = (slot - WITH_E) % BLOCKS;
    return select(writer_tile(keys, block), reader_tile(select(OF_Q, OF_R, slot < WITH_X) + block, keys), BACKWARD);
}

fn load_operand(of_record: u32, slot: u32) -> Left {
    let at = params.operands_at / PER_VECTOR + operand_at(of_record, tile_of(slot));
    if BACKWARD { return coopLoad<Left>(&operands_as_f16[at], SIDE_VECTORS); }
    return coopLoadT<Left>(&operands_as_f16[at], SIDE_VECTORS);
}

fn decay_of(key: u32) -> f32 { return operands[params.operands_at / PER_VECTOR + operand_at(record, OPERAND_TILES) + key / 4u][key % 4u]; }

// Adds an operand's product with a block of `rights` to the subgroup's rows, which are 0, or to a block of its state.
fn multiply(slot: u32, block: u32, into: u32) {
    if !LOADS_AHEAD { held[slot] = load_operand(record, slot); }
    for (var across = 0u; across < ACROSS; across++) {
        let right = coopLoadT<Right>(&rights_as_f16[block * SIDE * PITCH + across * SIDE_VECTORS], PITCH);
        sums[into * ACROSS + across] = coopMultiplyAdd(held[slot], right, sums[into * ACROSS + across]);
    }
    if LOADS_AHEAD { held[slot] = load_operand(next_record, slot); }
}

fn multiply_rows(first_right: u32) {
    for (var block = 0u; block < BLOCKS; block++) { multiply(WITH_CHUNK + block, first_right + block, 0u); }
}

fn multiply_state(first_slot: u32, first_right: u32) {
    for (var i = 0u; i < OWN_BLOCKS * BLOCKS; i++) { multiply(first_slot + i, first_right + i % BLOCKS, 1u + i / BLOCKS); }
}

// Nothing tells which lane holds which sum. lavapipe counts a subgroup's barriers among the workgroup's, so this may be in no branch.
fn own_sums(i: u32) -> mat2x4f {
    let stage = FIRST_STAGE + subgroup * SIDE * STAGE_PITCH;
    coopStoreT(sums[i], &rights[stage], STAGE_PITCH);
    subgroupBarrier();
    let at = stage + own_row(0u) * STAGE_PITCH + lane % SIDE_VECTORS * 2u;
    let own = mat2x4f(rights[at], rights[at + 1u]);
    subgroupBarrier();
    return own;
}

fn halves_of(own: mat2x4f) -> vec4u { return vec4u(packed_halves(own[0]), packed_halves(own[1])); }

fn publish(block: u32, across: u32, own: mat2x4f) {
    rights[own_row(block) * PITCH + across * SIDE_VECTORS + lane % SIDE_VECTORS] = bitcast<vec4f>(halves_of(own));
}

fn keep(block: u32, across: u32, own: mat2x4f) {
    if KEEPS && given(params.kept_at) && first_block + across < VALUE_BLOCKS {
        kept[params.kept_at / PER_VECTOR + kept_at(record, block, first_block + across) + lane] = halves_of(own);
    }
}

// The step of this lane's row of the chunk, or none for a row of b.
fn own_step(chunk: u32) -> u32 {
    let row = own_row(subgroup % BLOCKS);
    return select(ABSENT, chunk * CHUNK + row / STEP_ROWS, (row + 1u) % STEP_ROWS == 0u);
}

fn fetch_x(chunk: u32) {
    let start = start_of_x(plane, min(own_step(chunk), params.steps - 1u));
    for (var i = 0u; i < 2u * ACROSS; i++) {
        let columns = own_column(i / 2u) + i % 2u * 4u + IN_QUAD;
        if VALUES_IN_QUADS {
            x_bits[i / 2u][i % 2u] = fetch_quad_of_x(start + min(columns.x, VALUE_WIDTH - 4u));
        } else {
            for (var e = 0u; e < 4u; e++) { x_bits[i / 2u][i % 2u][e] = bitcast<u32>(element_of_x(start + min(columns[e], VALUE_WIDTH - 1u))); }
        }
    }
}

fn own_x(across: u32, is_live: bool) -> mat2x4f {
    var own = mat2x4f();
    for (var half = 0u; half < 2u; half++) {
        let quad = select(bitcast<vec4f>(x_bits[across][half]), widen_quad_of_x(x_bits[across][half]), VALUES_IN_QUADS);
        own[half] = select(vec4f(), quad, (own_column(across) + 4u * half + IN_QUAD < vec4u(VALUE_WIDTH)) & vec4(is_live));
    }
    return own;
}

fn store_rows(step: u32, live: u32, across: u32, own: mat2x4f) {
    if step >= params.steps || !given(params.y_at) { return; }
    for (var half = 0u; half < 2u; half++) {
        let column = own_column(across) + 4u * half;
        let quad = select(vec4f(), own[half], step < live);
        if !VALUES_IN_QUADS {
            store_y_pair(place_of(plane, step), column, quad.xy);
            store_y_pair(place_of(plane, step), column + 2u, quad.zw);
        } else if column < VALUE_WIDTH {
            let at = (params.y_at + place_of(plane, step) * VALUE_WIDTH + column) / 4u;
            if Y_TYPE == F16 { y_pairs[at] = packed_halves(quad); } else { y_quads[at] = bitcast<vec4u>(quad); }
        }
    }
}

fn take_chunk(chunk: u32, next: u32, live: u32) {
    record = record_of(plane, chunk);
    next_record = record_of(plane, next);
    let step = own_step(chunk);
    var decays: array<f32, OWN_BLOCKS>;
    for (var i = 0u; i < OWN_BLOCKS; i++) { decays[i] = decay_of(own_row(own_block(i))); }
    for (var i = 0u; i < OWN_TILES; i++) {
        if has_block(i / ACROSS) {
            publish(own_block(i / ACROSS), i % ACROSS, state[i]);
            keep(own_block(i / ACROSS), i % ACROSS, state[i]);
        }
    }
    for (var across = 0u; across < ACROSS; across++) {
        if BACKWARD && makes_e() {
            publish(KEPT_X + subgroup, across, own_x(across, step < live));
            keep(KEPT_X + subgroup, across, own_x(across, step < live));
        }
    }
    for (var i = 0u; i < SUMS; i++) { sums[i] = Sums(); }
    workgroupBarrier();

    if select(!BACKWARD && !KEEPS, BACKWARD || RULE != PLAIN, makes_e()) {
        for (var block = 0u; block < KEY_BLOCKS; block++) { multiply(block, block, 0u); }
    }
    if BACKWARD && makes_e() { multiply_rows(KEPT_X); }
    if BACKWARD { multiply_state(WITH_X, KEPT_X); }
    for (var across = 0u; across < ACROSS; across++) {
        var e = mat2x4f();
        if BACKWARD || RULE != PLAIN { e = own_sums(across); }
        if !BACKWARD { e += own_x(across, step < live); }
        if makes_e() { publish(KEPT_SOLVED + subgroup, across, e); }
        if BACKWARD && makes_e() {
            keep(KEPT_SOLVED + subgroup, across, e);
            store_rows(step, live, across, e);
        }
    }
    if makes_e() { fetch_x(next); }
    workgroupBarrier();

    if !BACKWARD || RULE != PLAIN { multiply_state(WITH_E, KEPT_SOLVED); }
    if !BACKWARD && !makes_e() { multiply_rows(KEPT_SOLVED); }
    for (var i = 0u; i < OWN_TILES; i++) { state[i] = decays[i / ACROSS] * state[i] + own_sums(ACROSS + i); }
    if BACKWARD { return; }
    for (var across = 0u; across < ACROSS; across++) {
        let own = own_sums(across);
        if !makes_e() {
            keep(KEPT_SOLVED + subgroup - BLOCKS, across, own);
            store_rows(step, live, across, own);
        }
    }
}

fn chunk_of(turn: u32) -> u32 {
    let last_turn = chunk_count() - 1u;
    return select(min(turn, last_turn), last_turn - min(turn, last_turn), BACKWARD);
}

@compute @workgroup_size(THREADS)
fn main(id: TileInvocation) {
    // The remainders tell the compiler how small these are.
    subgroup = id.subgroup % SUBGROUPS;
    lane = id.lane % LANES;
    let group = flat_group(id.group, id.groups);
    let number = group / div_ceil(VALUE_BLOCKS, ACROSS);
    first_block = group % div_ceil(VALUE_BLOCKS, ACROSS) * ACROSS;
    plane = plane_of(number);
    if plane.row >= params.rows { return; }
    let live = live_steps(plane.row);
    fetch_x(chunk_of(0u));
    for (var slot = 0u; slot < SLOTS; slot++) {
        if LOADS_AHEAD && (BACKWARD || slot < WITH_X) { held[slot] = load_operand(record_of(plane, chunk_of(0u)), slot); }
    }
    // A product with zero would not clear what is no number.
    let is_cleared = !BACKWARD && live > 0u && starts_anew(plane, 0u);
    for (var i = 0u; i < 2u * OWN_TILES; i++) {
        let key = select(own_row(own_block(i / 2u / ACROSS)), KEY_WIDTH, is_cleared);
        let column = own_column(i / 2u % ACROSS) + i % 2u * 4u;
        state[i / 2u][i % 2u] = vec4f(first_pair(number, key, column), first_pair(number, key, column + 2u));
    }
    let turns = chunk_count();
    for (var turn = 0u; turn < turns; turn++) { take_chunk(chunk_of(turn), chunk_of(turn + 1u), live); }
    for (var i = 0u; i < 2u * OWN_TILES; i++) {
        let key = select(KEY_WIDTH, own_row(own_block(i / 2u / ACROSS)), has_block(i / 2u / ACROSS));
        let column = own_column(i / 2u % ACROSS) + i % 2u * 4u;
        store_last_pair(number, key, column, state[i / 2u][i % 2u].xy);
        store_last_pair(number, key, column + 2u, state[i / 2u][i % 2u].zw);
    }
}
