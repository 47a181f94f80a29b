// Takes a stage through time: sums = weights x messages, then the cell's arithmetic.
//
// A workgroup owns a tile of ROWS rows and TILE_UNITS units, with all their gates. Its threads
// split the products (`scalar_tile` or `matrix_tile`) and leave PARTS partial sums in shared
// memory. Then one thread for each row and unit adds those and finishes the step.

#import recurrent/inbox
#if matrices
#import recurrent/matrix_tile
#else
#import recurrent/scalar_tile
#endif

// One step a dispatch, with the weights read as they are used.
const STEPWISE = 0u;
// All steps, with the weights in the registers of many groups that wait for one another's messages.
const RESIDENT = 1u;
// All steps, with all weights in one group's registers and the messages in its shared memory.
const ALONE = 2u;
// All steps, one group a row tile, which visits every tile of units. It ends at once without the flag.
const RESCUE = 3u;

override MODE: u32;
override ROWS: u32;
override TILE_UNITS: u32;
// Messages are multiplied a slab of packets at a time. This many slabs of weights are in registers.
override HELD_SLABS: u32;
// The rows of one gate in `weights`.
override WEIGHT_UNITS: u32;
// Whether a group takes more than one tile in a step.
override TAKES_TURNS: bool;

override COLUMNS = GATES * TILE_UNITS;
override CELLS = (ROWS * TILE_UNITS + THREADS - 1u) / THREADS;
override PARTIALS = PARTS * ROWS * COLUMNS;

@group(0) @binding(5) var<storage, read_write> report: array<u32>;

var<workgroup> partials: array<f32, PARTIALS>; // See `partial_at`.

struct Prepared { inputs: Inputs, carried: Carried }

var<private> thread: u32;
var<private> prepared: array<Prepared, CELLS>;

fn holds_weights() -> bool { return MODE == RESIDENT || MODE == ALONE; }

// With several tiles of rows, the next one's messages are ready early. They and its inputs
// load while this one is multiplied.
fn looks_ahead() -> bool { return MODE == RESIDENT && TAKES_TURNS; }

// The row and the unit of a thread's cell within the tile.
fn cell_in_tile(i: u32) -> vec2u { return vec2u((i * THREADS + thread) / TILE_UNITS, (i * THREADS + thread) % TILE_UNITS); }

fn exists(corner: vec2u, cell: vec2u) -> bool { return cell.x < ROWS && all(corner + cell < vec2u(params.batch, UNITS)); }

// Starts the loads of this thread's cells.
fn prepare(step: u32, corner: vec2u, recalls: bool) {
    for (var i = 0u; i < CELLS; i++) {
        let cell = cell_in_tile(i);
        if exists(corner, cell) {
            let at = place(step, corner.x + cell.x, corner.y + cell.y);
            prepared[i].inputs = fetch(at);
            if recalls { prepared[i].carried = recall(at); }
        }
    }
}

fn take_turn(step: u32, corner: vec2u, next_step: u32, next_corner: vec2u) {
    let first = place(step, corner.x, 0u);
    let is_at_hand = MODE == ALONE && step > params.span.x;
    let keeps_tile = holds_weights() && (!TAKES_TURNS || next_corner.x == corner.x);
    let rounds = select(params.rounds, 1u, holds_weights());
    if !looks_ahead() {
        prepare(step, corner, !keeps_tile);
        let first_slab = zero_after_a_pause(step);
        if !is_at_hand { request(first, first_slab, MODE != RESCUE); }
    }

    var current: array<Prepared, CELLS>;
    clear_sums();
    for (var round = 0u; round < rounds; round++) {
        for (var held = 0u; held < HELD_SLABS; held++) {
            let slab = round + held;
            if !holds_weights() { load_weights(corner.y, slab, held); }
            if MODE == RESIDENT && step > params.span.x { await_all(first, slab); }
            if slab > 0u { workgroupBarrier(); }
            if !is_at_hand { stage(); }
            workgroupBarrier();
            if slab + 1u < rounds * HELD_SLABS {
                request(first, slab + 1u, MODE != RESCUE);
            } else if looks_ahead() {
                for (var i = 0u; i < CELLS; i++) { current[i] = prepared[i]; }
                request(place(next_step, next_corner.x, 0u), 0u, true);
                if next_step < params.span.y { prepare(next_step, next_corner, !keeps_tile); }
            }
            multiply(held);
        }
    }
    share_sums();
    workgroupBarrier();

    for (var i = 0u; i < CELLS; i++) {
        let cell = cell_in_tile(i);
        if !looks_ahead() { current[i] = prepared[i]; }
        if exists(corner, cell) {
            let own = partial_at(0u, cell.x, cell.y);
            var sums = vec4f();
            for (var gate = 0u; gate < GATES; gate++) {
                for (var part = 0u; part < PARTS; part++) { sums[gate] += partials[own + partial_at(part, 0u, gate * TILE_UNITS)]; }
            }
            let carried = finish(place(step, corner.x + cell.x, corner.y + cell.y), current[i].inputs, current[i].carried, sums);
            if keeps_tile { prepared[i].carried = carried; }
        }
    }
}

// Grid x runs over tiles of units. A group takes `turns` tiles in a step: of rows, or in a rescue of units.
fn sweep(id: TileInvocation) {
    // The remainder tells the compiler how small this is, which folds most addresses into constants.
    thread = thread_of(id) % THREADS;
    if MODE == RESCUE && given(params.report_at) {
        if atomicLoad(&flag[params.flag_at]) == 0u { return; }
        if thread == 0u && id.group.y == 0u { report[params.report_at] = 1u; }
    }
    if holds_weights() {
        for (var slab = 0u; slab < HELD_SLABS; slab++) { load_weights(id.group.x * TILE_UNITS, slab, slab); }
    }
    let origin = vec2u(id.group.y * select(params.turns, 1u, MODE == RESCUE) * ROWS, id.group.x * TILE_UNITS);
    let stride = select(vec2u(ROWS, 0u), vec2u(0u, TILE_UNITS), MODE == RESCUE);
    let turns = select(min(params.turns, div_ceil(params.batch - origin.x, ROWS)), params.turns, MODE == RESCUE);
    if holds_weights() { prepare(params.span.x, origin, true); }
    if looks_ahead() { request(place(params.span.x, origin.x, 0u), 0u, true); }
    for (var step = params.span.x; step < params.span.y; step++) {
        for (var turn = 0u; turn < select(1u, turns, TAKES_TURNS); turn++) {
            let next = select(vec2u(step, turn + 1u), vec2u(step + 1u, 0u), !TAKES_TURNS || turn + 1u == turns);
            take_turn(step, origin + turn * stride, next.x, origin + next.y * stride);
        }
        if MODE == RESCUE { storageBarrier(); }
    }
}
