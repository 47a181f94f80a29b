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

override COLUMNS = GATES * TILE_UNITS;
override CELLS = (ROWS * TILE_UNITS + THREADS - 1u) / THREADS;
override PARTIALS = PARTS * ROWS * COLUMNS;
override PARTIAL_SLOTS = PARTIAL_COPIES * PARTIALS;

@group(0) @binding(5) var<storage, read_write> report: array<u32>;

var<workgroup> partials: array<f32, PARTIAL_SLOTS>; // [copy][part][row][gate][unit]

var<private> thread: u32;

fn holds_weights() -> bool { return MODE == RESIDENT || MODE == ALONE; }

// The row and the unit of a thread's cell within the tile.
fn cell_in_tile(i: u32) -> vec2u { return vec2u((i * THREADS + thread) / TILE_UNITS, (i * THREADS + thread) % TILE_UNITS); }

fn exists(corner: vec2u, cell: vec2u) -> bool { return cell.x < ROWS && all(corner + cell < vec2u(params.batch, UNITS)); }

fn take_step(step: u32, corner: vec2u, copy: u32) {
    var inputs: array<Inputs, CELLS>;
    for (var i = 0u; i < CELLS; i++) {
        let cell = cell_in_tile(i);
        if exists(corner, cell) { inputs[i] = fetch(place(step, corner.x + cell.x, corner.y + cell.y)); }
    }

    let is_first = step == params.span.x;
    clear_sums();
    for (var round = 0u; round < select(params.rounds, 1u, holds_weights()); round++) {
        for (var held = 0u; held < HELD_SLABS; held++) {
            let slab = round + held;
            if !holds_weights() { load_weights(corner.y, slab, held); }
            if MODE != ALONE || is_first {
                receive(place(step, corner.x, 0u), slab, MODE == RESIDENT && !is_first);
                if is_staged() && slab > 0u { workgroupBarrier(); }
                stage();
            }
            if is_staged() { workgroupBarrier(); }
            multiply(held);
        }
    }
    share_sums(copy * PARTIALS);
    workgroupBarrier();

    for (var i = 0u; i < CELLS; i++) {
        let cell = cell_in_tile(i);
        if exists(corner, cell) {
            var sums = vec4f();
            for (var gate = 0u; gate < GATES; gate++) {
                let first = copy * PARTIALS + cell.x * COLUMNS + gate * TILE_UNITS + cell.y;
                for (var part = 0u; part < PARTS; part++) { sums[gate] += partials[first + part * ROWS * COLUMNS]; }
            }
            finish(place(step, corner.x + cell.x, corner.y + cell.y), inputs[i], sums);
        }
    }
}

// Grid x runs over tiles of units. A group takes `turns` tiles in a step: of rows, or in a rescue of units.
fn sweep(id: TileInvocation) {
    thread = thread_of(id);
    if MODE == RESCUE && given(params.report_at) {
        if atomicLoad(&flag[params.flag_at]) == 0u { return; }
        if thread == 0u && id.group.y == 0u { report[params.report_at] = 1u; }
    }
    if holds_weights() {
        for (var slab = 0u; slab < HELD_SLABS; slab++) { load_weights(id.group.x * TILE_UNITS, slab, slab); }
    }
    var copy = 0u;
    for (var step = params.span.x; step < params.span.y; step++) {
        for (var turn = 0u; turn < params.turns; turn++) {
            let tile = select(vec2u(id.group.y * params.turns + turn, id.group.x), vec2u(id.group.y, turn), MODE == RESCUE);
            if tile.x * ROWS >= params.batch { break; }
            take_step(step, tile * vec2u(ROWS, TILE_UNITS), copy);
            copy = (copy + 1u) % PARTIAL_COPIES;
        }
        if MODE == RESCUE { storageBarrier(); }
    }
}
