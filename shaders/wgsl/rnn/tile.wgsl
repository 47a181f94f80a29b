// A tile is ROWS rows and TILE_UNITS units, with all their gates, and is known by its corner.
//
// A workgroup's threads split its products (`scalar_tile` or `matrix_tile`) and leave PARTS partial
// sums in shared memory. Then one thread for each cell, which is a row and a unit, adds those and
// finishes the step. The messages are multiplied a k-tile of vectors at a time, which `put_k_tile` and `k_tile_barrier` move
// from the threads that received it to those that need it.

#import rnn/messages
#if $matrices
#import rnn/matrix_tile
#else
#import rnn/scalar_tile alone=$alone partly_held=$partly_held
#endif

override ROWS: u32;
override TILE_UNITS: u32;
// The k-tiles of weights that are in registers at one time.
override HELD_K_TILES: u32;
// The rows of one gate in `weights`.
override WEIGHT_UNITS: u32;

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

// Grid x runs over tiles of units, and y over runs of tiles of rows.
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

fn gather_sums() {
    share_sums();
    workgroupBarrier();
}

fn gathered_sums(cell: vec2u) -> vec4f {
    var sums = vec4f();
    for (var gate = 0u; gate < PRODUCTS; gate++) {
        for (var part = 0u; part < PARTS; part++) { sums[gate] += partial_sum(part, cell, gate); }
    }
    return sums;
}

// Gives what the thread's `i`th cell carries into the next step.
fn finish_cell(step: u32, corner: vec2u, i: u32, own: Loaded) -> Carried {
    let cell = cell_in_tile(i);
    if !exists(corner, cell) { return own.carried; }
    return finish(place_in(step, corner, cell), own.inputs, own.carried, gathered_sums(cell));
}

// For a group that takes the same tile again.
fn finish_cells(step: u32, corner: vec2u) {
    for (var i = 0u; i < CELLS; i++) { loaded[i].carried = finish_cell(step, corner, i, loaded[i]); }
}
