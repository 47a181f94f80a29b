// One stage of one unit for each thread, from sums that the general product has left in memory, or from statistics.

#import matmul/needed
#import rnn/statistics shuffles=false

const THREADS = 256u;
const ROWS = 1u;

// For statistics a workgroup stays within one row.
override UNITS_PITCH = select((UNITS + THREADS - 1u) / THREADS * THREADS, UNITS, MOST_TERMS == 0u);

struct Params { sums_at: u32 }

@group(0) @binding(0) var<storage, read> sums: array<f32>; // [row][gate][unit]

var<workgroup> run_totals: array<vec4f, ROW_THREADS>;
var<private> thread: u32;

fn publish(at: Place, column: u32, value: f32) { store_outgoing(outgoing_block(at) + column, value); }

fn publish_word(at: Place, word: u32, bits: u32) { outgoing[word_of(params.outgoing_at + outgoing_block(at)) + word] = bits; }

fn term_word(first: Place, row: u32, word: u32) -> u32 { return outgoing[word_of(params.outgoing_at + incoming_block(first)) + word]; }

fn waits_on(spin: u32) -> bool { return false; }

fn set_run_total(run: u32, total: vec4f) { run_totals[run] = total; }

fn run_total(run: u32) -> vec4f { return run_totals[run]; }

fn finish_with_sums(id: Invocation) {
    let line = flat_thread(id) / UNITS_PITCH;
    let at = place(params.span.x, line / HEADS, flat_thread(id) % UNITS_PITCH);
    if at.row >= params.batch { return; }
    head = line % HEADS;
    thread = id.thread;
    var own = UnitSums();
    if MOST_TERMS > 0u {
        if thread < ROW_THREADS { share_statistics(at, false); }
        workgroupBarrier();
        if at.unit >= UNITS { return; }
        own = statistics_of(at.stage, 0u);
    }
    for (var gate = 0u; gate < PRODUCTS; gate++) {
        // The product leaves out steps that are well past the longest row.
        if given(params.sums_at) && is_needed(0u) { own[gate / 4u][gate % 4u] = sums[params.sums_at + (at.row * PRODUCTS + gate) * UNITS + at.unit]; }
    }
    finish(at, load_inputs(at), load_carried(at), own);
}
