// A tile is ROWS rows and TILE_UNITS units, with all their gates, and is known by its corner.
//
// A workgroup's threads split its products (`scalar_tile` or `matrix_tile`) and leave PARTS partial
// sums in shared memory. Then one thread for each cell, which is a row and a unit, adds those and
// finishes the step. The messages are multiplied a k-tile of vectors at a time, which `put_k_tile` and `k_tile_barrier` move
// from the threads that received it to those that need it.

#import rnn/messages
#if $matrices
#import rnn/matrix_tile
#import rnn/statistics shuffles=true
#else
#import rnn/scalar_tile alone=$alone partly_held=$partly_held
#import rnn/statistics shuffles=subgroups
#endif

override ROWS: u32;
override TILE_UNITS: u32;
// The k-tiles of weights that are in registers at one time.
override HELD_K_TILES: u32;
// The rows of one gate in `weights`, and the vectors of each.
override WEIGHT_UNITS: u32;
override WEIGHT_VECTORS: u32;

override COLUMNS = PRODUCTS * TILE_UNITS;
override CELLS = (ROWS * TILE_UNITS + THREADS - 1u) / THREADS;

struct Params {
    // Of a group.
    tiles: u32,
    weights_at: u32,
}

struct Loaded { inputs: Inputs, carried: Carried }

var<private> thread: u32;
var<private> loaded: array<Loaded, CELLS>;

struct Tiles {
    first: vec2u,
    stride: vec2u,
    count: u32,
}

// Grid x runs over tiles of units, y over runs of tiles of rows, and z over heads.
fn tiles_of_rows(group: vec3u, has_several: bool) -> Tiles {
    let first = vec2u(group.y * params.tiles * ROWS, group.x * TILE_UNITS);
    return Tiles(first, vec2u(ROWS, 0u), select(1u, clamp(div_ceil(params.batch - first.x, ROWS), 1u, params.tiles), has_several));
}

fn corner_of(tiles: Tiles, tile: u32) -> vec2u { return tiles.first + tile * tiles.stride; }

// The row and the unit of a thread's cell within the tile.
fn cell_in_tile(i: u32) -> vec2u { return vec2u((i * THREADS + thread) / TILE_UNITS, (i * THREADS + thread) % TILE_UNITS); }

fn exists(corner: vec2u, cell: vec2u) -> bool {
    return cell.x < ROWS && (FULL_TILES || corner.x + cell.x < params.batch) && (UNITS % TILE_UNITS == 0u || corner.y + cell.y < UNITS);
}

fn place_in(step: u32, corner: vec2u, cell: vec2u) -> Place { return place(step, corner.x + cell.x, corner.y + cell.y); }

// Starts the loads of this thread's cells. What is carried may still be in `loaded` from the step before.
fn load_cells(step: u32, corner: vec2u, with_carried: bool) {
    for (var i = 0u; i < CELLS; i++) {
        let cell = cell_in_tile(i);
        if exists(corner, cell) {
            loaded[i].inputs = load_inputs(place_in(step, corner, cell));
            if with_carried { loaded[i].carried = load_carried(place_in(step, corner, cell)); }
        }
    }
}

// The row and the vector that a thread takes in its `i`th turn, where so many `members` share rows of `vectors`.
fn dealt_vector(i: u32, members: u32, vectors: u32) -> vec2u {
    let member = thread % members;
    if members % vectors == 0u { return vec2u(member / vectors + i * (members / vectors), member % vectors); }
    return vec2u((i * members + member) / vectors, (i * members + member) % vectors);
}

fn put_k_tile(k_tile: u32) {
    if k_tile > 0u { k_tile_barrier(); }
    share_received();
}

fn hold_all_weights(corner: vec2u) {
    for (var k_tile = 0u; k_tile < HELD_K_TILES; k_tile++) { load_weights(corner.y, k_tile, k_tile); }
}

// The first row of the weights for a column of the tile.
fn gate_rows(column: u32) -> u32 { return (head * PRODUCTS + column / TILE_UNITS) * WEIGHT_UNITS; }

// Whether a stage needs this thread's products with a k-tile.
fn takes_part(stage: u32, k_tile: u32) -> bool {
    if STAGES == 1u || ONLY_STAGE < STAGES { return true; }
    var has_gate = false;
    for (var block = 0u; block < WIDTH; block++) { has_gate |= own_column(block) / TILE_UNITS - of_stage(FIRST_GATES, stage) < of_stage(STAGE_GATES, stage); }
    return has_gate && !takes_statistics(stage) && k_tile * K_TILE < of_stage(STAGE_VECTORS, stage);
}

fn gather_sums(first: Place, must_wait: bool) {
    if takes_statistics(first.stage) {
        free_shared_memory();
        share_statistics(first, must_wait);
    } else {
        share_sums();
    }
    workgroupBarrier();
}

fn gathered_sums(stage: u32, cell: vec2u) -> UnitSums {
    if takes_statistics(stage) { return statistics_of(stage, cell.x); }
    var sums = UnitSums();
    for (var gate = 0u; gate < GATES_AT_ONCE; gate++) {
        let of_tile = min(of_stage(FIRST_GATES, stage) + gate, PRODUCTS - 1u);
        for (var part = 0u; part < PARTS; part++) { sums[gate / 4u][gate % 4u] += partial_sum(part, cell, of_tile); }
    }
    return sums;
}

// Gives what the thread's `i`th cell carries into the next step.
fn finish_cell(step: u32, corner: vec2u, i: u32, own: Loaded) -> Carried {
    let cell = cell_in_tile(i);
    if !exists(corner, cell) { return own.carried; }
    return finish(place_in(step, corner, cell), own.inputs, own.carried, gathered_sums(stage_of(step), cell));
}

// For a group that takes the same tile again.
fn finish_cells(step: u32, corner: vec2u) {
    for (var i = 0u; i < CELLS; i++) { loaded[i].carried = finish_cell(step, corner, i, loaded[i]); }
}
