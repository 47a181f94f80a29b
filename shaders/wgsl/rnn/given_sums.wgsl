// One step of one unit for each thread, from sums that lie in memory.

#import matmul/needed

const THREADS = 256u;

struct Params { sums_at: u32 }

@group(0) @binding(0) var<storage, read> sums: array<f32>; // [row][gate][unit]

fn publish(at: Place, column: u32, value: f32) { store_outgoing(at.later * OUTGOING_WIDTH + column, value); }

fn finish_with_sums(id: Invocation) {
    let at = place(params.span.x, flat_thread(id) / UNITS, flat_thread(id) % UNITS);
    if at.row >= params.batch { return; }
    var own = vec4f();
    for (var gate = 0u; gate < PRODUCTS; gate++) {
        // The product leaves out steps that are well past the longest row.
        if is_needed(0u) { own[gate] = sums[params.sums_at + (at.row * PRODUCTS + gate) * UNITS + at.unit]; }
    }
    finish(at, load_inputs(at), load_carried(at), own);
}
