// All steps in one dispatch. A group has a few rows and all the weights in its registers, so it waits
// for no other. `publish` leaves each stage's messages in the next page of its shared memory.

#import rnn/tile matrices=false alone=true partly_held=false

// Whether a lane group has the whole sums of its units. Its members then finish those cells, and a step
// has one barrier.
override LANE_GROUPS_FINISH: bool;
// A load takes longer than a step, so inputs are loaded for this many steps while as many others run.
override AHEAD: u32;

override INPUTS_AHEAD = AHEAD * CELLS;

var<private> coming: array<Inputs, INPUTS_AHEAD>; // [step][cell]
var<private> arrived: array<Inputs, INPUTS_AHEAD>; // The same, from this step on.

fn own_tiles(group: vec3u) -> Tiles { return tiles_of_rows(group, false); }

fn keep_at_hand(row: u32, column: u32, bits: u32) { shared_messages[page + row % ROWS * PAGE_ROW + column / 4u][column % 4u] = bits; }

fn term_word(first: Place, row: u32, word: u32) -> u32 { return shared_messages[page + row * PAGE_ROW + word / 4u][word % 4u]; }

fn waits_on(spin: u32) -> bool { return false; }

fn own_cell(i: u32) -> vec2u {
    if LANE_GROUPS_FINISH { return vec2u((i * LANE_GROUP + thread % LANE_GROUP) / 4u, thread / LANE_GROUP * 4u + thread % 4u); }
    return cell_in_tile(i);
}

fn sums_of(stage: u32, cell: vec2u) -> UnitSums {
    if !LANE_GROUPS_FINISH { return gathered_sums(stage, cell); }
    var sums = vec4f();
    for (var i = 0u; i < SUMS; i++) { sums[i % WIDTH] = select(sums[i % WIDTH], tile_sums[i].x, i < WIDTH || i / WIDTH == cell.x); }
    return UnitSums(sums, vec4f());
}

fn load_ahead(steps: vec2u, corner: vec2u) {
    for (var i = 0u; i < CELLS; i++) {
        if !exists(corner, own_cell(i)) { continue; }
        for (var turn = 0u; turn < AHEAD; turn++) {
            coming[turn * CELLS + i] = load_inputs(place_in(min(steps.x + turn, steps.y - 1u), corner, own_cell(i)));
        }
    }
}

fn step_in_group(step: u32, corner: vec2u) {
    clear_sums();
    workgroupBarrier();
    if takes_part(stage_of(step), 0u) { multiply(0u); }
    if LANE_GROUPS_FINISH { sum_within_lane_groups(); } else { gather_sums(place(step, corner.x, 0u), false); }
    page = select(PAGE - page, stage_of(step + 1u) * PAGE, STAGES > 2u);
    for (var i = 0u; i < CELLS; i++) {
        let cell = own_cell(i);
        var at = place_in(step, corner, cell);
        at.is_stored = needs_history();
        if exists(corner, cell) { loaded[i].carried = finish(at, arrived[i], loaded[i].carried, sums_of(at.stage, cell)); }
    }
    for (var i = CELLS; i < INPUTS_AHEAD; i++) { arrived[i - CELLS] = arrived[i]; }
}

fn fill_pages(first: Place) {
    // With lengths, this dispatch may have written the first messages itself.
    request(first, 0u, !HAS_LENGTHS);
    if takes_statistics(0u) {
        let words = 2u * of_stage(STAGE_TERMS, 0u);
        for (var i = thread; i < min(ROWS, params.batch - first.row) * words; i += THREADS) { keep_at_hand(i / words, i % words, word_in_history(first, i / words, i % words)); }
    } else {
        share_received();
    }
    // Nobody publishes the padding.
    for (var i = 0u; i < (ALL_PAGES - PAGE + THREADS - 1u) / THREADS; i++) {
        if PAGE + i * THREADS + thread < ALL_PAGES { shared_messages[PAGE + i * THREADS + thread] = vec4u(); }
    }
}

fn take_steps(steps: vec2u, tiles: Tiles) {
    let corner = tiles.first;
    hold_all_weights(corner);
    load_ahead(steps, corner);
    for (var i = 0u; i < CELLS; i++) {
        if exists(corner, own_cell(i)) { loaded[i].carried = load_carried(place_in(steps.x, corner, own_cell(i))); }
    }
    fill_pages(place(steps.x, corner.x, 0u));
    for (var first = steps.x; first < steps.y; first += AHEAD) {
        for (var i = 0u; i < INPUTS_AHEAD; i++) { arrived[i] = coming[i]; }
        load_ahead(vec2u(first + AHEAD, steps.y), corner);
        for (var step = first; step < min(first + AHEAD, steps.y); step++) { step_in_group(step, corner); }
    }
    for (var i = 0u; i < CELLS; i++) {
        if !needs_history() && exists(corner, own_cell(i)) { store_carried(place_in(steps.y - 1u, corner, own_cell(i)), loaded[i].carried); }
    }
}
