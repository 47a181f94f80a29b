// Makes the operands of all chunks side by side. A workgroup takes one a step at a time, from a zero state whose values are the
// columns of an identity matrix.

enable f16;

#import matrix_state/chunked/operands
#import matrix_state/columns

const MOST_LANES = 32u;

override SIDE: u32;
override KEEPS: bool;
override OWN_KEY_QUADS = KEY_BLOCKS * SIDE / 4u;

struct Params { operands_at: u32 }

@group(0) @binding(9) var<storage, read_write> operands: array<vec2<f16>>;
@group(0) @binding(9) var<storage, read_write> operands_quads: array<vec4<f16>>;
@group(0) @binding(9) var<storage, read_write> operands_decays: array<vec4f>;

var<private> record: u32;
var<private> first_step: u32;
// Since the chunk began, of one quad of keys.
var<private> decayed = vec4f(1.0);

fn step_of(turn: u32) -> u32 { return min(first_step + turn, max(live, 1u) - 1u); }

fn element_at(tile: u32, row: u32, column: u32) -> u32 { return params.operands_at + 8u * operand_at(record, tile) + row % SIDE * SIDE + column % SIDE; }

// Those of the last subgroup, which waits longest for its values.
fn reader_quad() -> u32 { return THREADS - 1u - thread; }

fn store_reader(first_block: u32, row: u32, quad: vec4f) {
    let key = 4u * reader_quad();
    operands_quads[element_at(reader_tile(first_block + row / SIDE, key / SIDE), row, key) / 4u] = vec4<f16>(quad);
}

fn store_readers(first_turn: u32, turns: u32) {
    if reader_quad() >= OWN_KEY_QUADS { return; }
    for (var turn = 0u; turn < TILE; turn++) {
        let row = (first_turn + turn) * STEP_ROWS;
        let is_live = turn < turns;
        let before = select(decayed, vec4f(), is_live && gates[turn].resets != 0u);
        decayed = select(before, before * decay_of(turn, reader_quad()), is_live);
        store_reader(OF_Q, row + STEP_ROWS - 1u, select(vec4f(), decayed * vector_of(Q, turn, reader_quad()), is_live));
        if RULE == DELTA { store_reader(OF_R, row, select(vec4f(), -decayed * vector_of(K, turn, reader_quad()), is_live)); }
        if RULE == LOW_RANK {
            store_reader(OF_Q, row, vec4f());
            store_reader(OF_R, row, select(vec4f(), before * vector_of(A, turn, reader_quad()), is_live));
            store_reader(OF_R, row + 1u, vec4f());
        }
    }
}

fn store_response(first_block: u32, row: u32, column: u32, pair: vec2f) {
    operands[element_at(response_tile(first_block + row / SIDE, column / SIDE), row, column) / 2u] = vec2<f16>(pair);
}

// Of two columns of the identity matrix.
fn impulses(row: u32, pair: u32) -> vec2f { return vec2f(vec2u(row) == 2u * pair + vec2u(0u, 1u)); }

fn store_responses(first_turn: u32, turns: u32) {
    for (var i = 0u; i < OWN_PAIRS; i++) {
        let index = i * THREADS + thread;
        if index >= TILE_PAIRS { continue; }
        let row = (first_turn + index / PAIRS) * STEP_ROWS;
        let column = 2u * (index % PAIRS);
        let was_taken = index / PAIRS < turns && column <= row;
        let own = results_of(index);
        store_response(OF_P, row + STEP_ROWS - 1u, column, select(vec2f(), own.y, was_taken));
        if KEEPS { store_response(OF_T, row, column, select(vec2f(), own.solved, was_taken)); }
        if RULE == LOW_RANK { store_response(OF_P, row, column, vec2f()); }
        if RULE == LOW_RANK && KEEPS { store_response(OF_T, row + 1u, column, impulses(row + 1u, index % PAIRS)); }
    }
}

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    join_lane_group(id);
    record = flat_group(id.group, id.groups);
    if plane_of(record / chunk_count()).row >= params.rows { return; }
    enter(plane_of(record / chunk_count()));
    first_step = record % chunk_count() * CHUNK;
    let own_pair = thread / LANE_GROUP;
    // Until its first impulse, a subgroup has only zeros.
    let first_impulse = 2u * (thread / MOST_LANES * MOST_LANES / LANE_GROUP) / STEP_ROWS;
    fetch_inputs(0u);
    for (var first_turn = 0u; first_turn != CHUNK; first_turn += TILE) {
        stash_inputs(first_turn);
        workgroupBarrier();
        if first_turn + TILE < CHUNK { fetch_inputs(first_turn + TILE); }
        let turns = min(max(live, first_step + first_turn) - first_step - first_turn, TILE);
        for (var turn = max(first_impulse, first_turn) - first_turn; turn < turns; turn++) {
            let row = (first_turn + turn) * STEP_ROWS;
            step_forward(turn, impulses(row + STEP_ROWS - 1u, own_pair), impulses(row, own_pair));
        }
        store_readers(first_turn, turns);
        workgroupBarrier();
        store_responses(first_turn, turns);
    }
    for (var i = 0u; i < 4u * OWN_QUADS; i++) {
        let key = 4u * own_quad(i / 4u) + i % 4u;
        let pair = vec2f(state[i / 4u][0][i % 4u], state[i / 4u][1][i % 4u]);
        if key < KEY_BLOCKS * SIDE { operands[element_at(writer_tile(key / SIDE, 2u * own_pair / SIDE), key, 2u * own_pair) / 2u] = vec2<f16>(pair); }
    }
    if reader_quad() < OWN_KEY_QUADS { operands_decays[element_at(OPERAND_TILES, 0u, 0u) / 8u + reader_quad()] = decayed; }
}
