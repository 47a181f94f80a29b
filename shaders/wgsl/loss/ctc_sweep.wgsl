// The chances of all beginnings of a row's alignments, or BACKWARD of all their ends, which is the same
// on the reversed row. A workgroup takes a row through a chunk of steps.
//
// A pair of states is a label and the blank before it. The last pair has only its blank. A pair needs
// the label of the pair before, which passes through shared memory.

#import loss/ctc_chances

override THREADS: u32;
// Of a thread.
override PAIRS: u32;
// The steps whose probabilities are loaded together.
override AHEAD: u32;
// With two, one barrier a step is enough.
override BUFFERS: u32;
override BACKWARD: bool;

override BUFFER = THREADS * PAIRS;
override SHARED_LABELS = BUFFERS * BUFFER;
override LOADS = AHEAD * PAIRS;

struct Params {
    logs_at: u32,
    labels_at: u32,
    rows_at: u32,
    before_at: u32,
    after_at: u32,
    history_at: u32,
    totals_at: u32,
    losses_at: u32,
    batch: u32,
    first_step: u32,
    steps: u32,
    width: u32,
    classes: u32,
    blank: u32,
    // From step to step.
    logs_pitch: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read> logs: array<f32>; // [step][row][class]
@group(0) @binding(1) var<storage, read> labels: array<Label>;
@group(0) @binding(2) var<storage, read> rows: array<Row>;
// The pairs that the chunk starts from, and those that it leaves. [row][width + 1]
@group(0) @binding(3) var<storage, read> before: array<vec4f>;
@group(0) @binding(4) var<storage, read_write> after: array<vec4f>;
// Forward with each step's own probability, and backward without it. [step][row][width + 1]
@group(0) @binding(5) var<storage, read_write> history: array<vec4f>;
@group(0) @binding(6) var<storage, read_write> totals: array<Chance>;
@group(0) @binding(7) var<storage, read_write> losses: array<f32>;

var<workgroup> shared_labels: array<Chance, SHARED_LABELS>;

// The blank, then the label.
var<private> pairs: array<vec4f, PAIRS>;

fn class_of(row: u32, count: u32, label: u32) -> u32 {
    if label >= count { return params.blank; }
    return labels[params.labels_at / 4u + row * params.width + select(label, count - 1u - label, BACKWARD)].x;
}

fn share_labels(thread: u32, turn: u32) {
    if BUFFERS == 1u { workgroupBarrier(); }
    for (var i = 0u; i < PAIRS; i++) { shared_labels[turn % BUFFERS * BUFFER + i * THREADS + thread] = pairs[i].zw; }
    workgroupBarrier();
}

fn label_before(pair: u32, turn: u32) -> Chance {
    if pair == 0u { return NEVER; }
    return shared_labels[turn % BUFFERS * BUFFER + pair - 1u];
}

fn leave_loss(row: u32, is_bad: bool, total: Chance) {
    if given(params.totals_at) { totals[params.totals_at / 2u + row] = total; }
    let loss = -(logarithm(vec4f(total.x)).x + total.y * LN_2);
    if given(params.losses_at) { losses[params.losses_at + row] = select(loss, 0.0, is_bad); }
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let row = flat_group(id.group, id.groups);
    if row >= params.batch { return; }
    let sizes = rows[params.rows_at / 4u + row];
    let count = sizes.y;
    let steps = clamp(sizes.x, params.first_step, params.first_step + params.steps) - params.first_step;
    let first_pair = row * (params.width + 1u);
    var classes: array<u32, PAIRS>;
    var may_skip: array<bool, PAIRS>;
    for (var i = 0u; i < PAIRS; i++) {
        let pair = i * THREADS + id.thread;
        classes[i] = class_of(row, count, pair);
        may_skip[i] = classes[i] != class_of(row, count, pair - 1u);
        pairs[i] = vec4f(select(NEVER, CERTAIN, pair == 0u), NEVER);
        if given(params.before_at) && pair <= count { pairs[i] = before[params.before_at / 4u + first_pair + pair]; }
    }

    for (var first = 0u; first < steps; first += AHEAD) {
        var loaded: array<vec2f, LOADS>;
        for (var at = 0u; at < LOADS; at++) {
            let turn = min(first + at / PAIRS, steps - 1u);
            let origin = params.logs_at + select(turn, steps - 1u - turn, BACKWARD) * params.logs_pitch + row * params.classes;
            loaded[at] = vec2f(logs[origin + params.blank], logs[origin + classes[at % PAIRS]]);
        }
        for (var ahead = 0u; ahead < AHEAD; ahead++) {
            let turn = first + ahead;
            share_labels(id.thread, turn);
            for (var i = 0u; i < PAIRS; i++) {
                let pair = i * THREADS + id.thread;
                if turn >= steps || pair > count { continue; }
                let blank = either(pairs[i].xy, label_before(pair, turn));
                let label = either(pairs[i].zw, select(pairs[i].xy, blank, may_skip[i]));
                let own = loaded[ahead * PAIRS + i];
                pairs[i] = vec4f(both(blank, from_logarithm(own.x)), both(label, from_logarithm(own.y)));
                let at = select(turn, steps - 1u - turn, BACKWARD) * params.batch * (params.width + 1u) + first_pair + pair;
                if given(params.history_at) { history[params.history_at / 4u + at] = select(pairs[i], vec4f(blank, label), BACKWARD); }
            }
        }
    }

    workgroupBarrier();
    share_labels(id.thread, 0u);
    for (var i = 0u; i < PAIRS; i++) {
        let pair = i * THREADS + id.thread;
        if given(params.after_at) && pair <= count { after[params.after_at / 4u + first_pair + pair] = pairs[i]; }
        if pair == count { leave_loss(row, sizes.z == 1u, either(pairs[i].xy, label_before(pair, 0u))); }
    }
}
