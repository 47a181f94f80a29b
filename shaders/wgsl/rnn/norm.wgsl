// The statistics of the hidden-state norm. A workgroup takes one row of one step.

#arguments
#import vkseq/launch

const THREADS = 128u;
const EPS = 1e-5;

override INCOMING_WIDTH: u32;

struct Params {
    incoming_at: u32,
    // UNITS again, for loops that are not to be unrolled.
    unit_count: u32,
}

@group(0) @binding(1) var<storage, read> incoming: array<f32>; // [slot][row][unit]

var<workgroup> exchange: array<vec2f, THREADS>;

fn publish(at: Place, column: u32, value: f32) { store_outgoing(at.later * OUTGOING_WIDTH + column, value); }

fn message(at: Place, unit: u32) -> f32 { return incoming[params.incoming_at + incoming_row(at) * INCOMING_WIDTH + unit]; }

fn row_means(thread: u32, own: vec2f) -> vec2f {
    var total = own;
    for (var level = 0u; (1u << level) < THREADS; level++) {
        exchange[thread] = total;
        workgroupBarrier();
        total += exchange[thread ^ (1u << level)];
        workgroupBarrier();
    }
    return total / f32(UNITS);
}

// The mean is an estimate and what that missed, for the reasons in `norm/normalise.wgsl`.
struct Statistics {
    estimate: f32,
    missed: f32,
    scale: f32,
}

fn statistics(at: Place, thread: u32) -> Statistics {
    let first = before_norm(at, 0u);
    var sum = 0.0;
    for (var unit = thread; unit < params.unit_count; unit += THREADS) { sum += before_norm(at, unit) - first; }
    let estimate = first + row_means(thread, vec2f(sum)).x;
    var sums = vec2f();
    for (var unit = thread; unit < params.unit_count; unit += THREADS) {
        let deviation = before_norm(at, unit) - estimate;
        sums += vec2f(deviation, deviation * deviation);
    }
    let moments = row_means(thread, sums);
    return Statistics(estimate, moments.x, 1.0 / sqrt(max(moments.y - moments.x * moments.x, 0.0) + EPS));
}

fn normalised(at: Place, unit: u32, row: Statistics) -> f32 { return (before_norm(at, unit) - row.estimate - row.missed) * row.scale; }
