// Kernels that reduce each row of a dense [rows, width] tensor and then use the result.
//
// A lane group holds its row in registers, so the row is read once. A row too long for that is cut into
// pieces, and the kernel is dispatched once for each reduction and once more: pass `n` repeats the
// arithmetic up to reduction `n`, takes the earlier ones from `partials`, and leaves its own there.
// Of a row that one binding cannot hold, a dispatch takes the pieces in `params.window`.

#arguments
#import common/quad
#import common/lane_group

// The pass of a kernel whose rows are in one piece.
const WHOLE = 9u;

override THREADS: u32;
override QUADS: u32;
override PASS: u32;

struct Params {
    window: vec2u,
    rows: u32,
    width: u32,
    pieces: u32,
}

@group(0) @binding(15) var<storage, read_write> partials: array<vec2u>; // [reduction][row][piece]

var<private> row: u32;
var<private> piece: u32;

fn start_row(lane_group: u32) {
    row = lane_group;
    piece = 0u;
    if PASS != WHOLE {
        piece = (params.window.x + lane_group) % params.pieces;
        row = select(params.rows, (params.window.x + lane_group) / params.pieces, piece < params.window.y);
    }
}

// Where column 0 would lie in a bound window. The subtraction wraps.
fn column_zero() -> u32 { return select(0u - params.window.x * 4u * QUADS * LANE_GROUP, 0u, PASS == WHOLE); }

fn row_start() -> u32 { return column_zero() + row * params.width; }

fn leads_row() -> bool { return piece == 0u && thread % LANE_GROUP == 0u && row < params.rows; }

// Whether all `count` reductions of the kernel are known, so that results may be stored.
fn has_reduced(count: u32) -> bool { return PASS >= count; }

// The columns of this thread's `i`th quad. Either way neighbouring threads read neighbouring memory.
fn columns(i: u32) -> Quad {
    let block = (piece * QUADS + i) * LANE_GROUP;
    var quad = neighbours(block + thread % LANE_GROUP, params.width);
    if !WIDE {
        quad.at = 4u * block + vec4u(0u, 1u, 2u, 3u) * LANE_GROUP + thread % LANE_GROUP;
        quad.present = quad.at < vec4u(params.width);
    }
    return only_if(quad, row < params.rows);
}

fn row_reduce(reduction: u32, kind: u32, nothing: vec2u, value: vec2u) -> vec2u {
    if PASS == WHOLE { return lane_group_reduce(kind, value); }
    let first = (reduction * params.rows + row) * params.pieces;
    var total = value;
    if reduction < PASS {
        total = nothing;
        for (var other = thread % LANE_GROUP; other < params.pieces && row < params.rows; other += LANE_GROUP) {
            total = combine(kind, total, partials[first + other]);
        }
    }
    total = lane_group_reduce(kind, total);
    if reduction == PASS && thread % LANE_GROUP == 0u && row < params.rows { partials[first + piece] = total; }
    return total;
}

fn row_sums(reduction: u32, values: vec2f) -> vec2f {
    return bitcast<vec2f>(row_reduce(reduction, SUM, vec2u(), bitcast<vec2u>(values)));
}

fn row_sum(reduction: u32, value: f32) -> f32 { return row_sums(reduction, vec2f(value, 0.0)).x; }
