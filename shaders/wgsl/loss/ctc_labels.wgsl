// Checks a row's lengths and labels, and links the labels of each class, so that their gradients can be
// added in a fixed order. A workgroup takes a row.

#import common/integers name=targets type=TARGET_TYPE slot=0
#import common/integers name=lengths type=LENGTH_TYPE slot=1
#import common/integers name=target_lengths type=TARGET_LENGTH_TYPE slot=2
#import loss/ctc_chances
#import vkseq/fault name=target_fault slot=5
#import vkseq/fault name=length_fault slot=6
#import vkseq/fault name=target_length_fault slot=7

const THREADS = 256u;
const MOST_LABELS = 2047u;

struct Params {
    targets_at: u32,
    lengths_at: u32,
    target_lengths_at: u32,
    labels_at: u32,
    rows_at: u32,
    first_row: u32,
    batch: u32,
    steps: u32,
    width: u32,
    classes: u32,
    blank: u32,
}

@group(0) @binding(3) var<storage, read_write> labels: array<Label>; // [row][width]
@group(0) @binding(4) var<storage, read_write> rows: array<Row>;

var<workgroup> classes: array<u32, MOST_LABELS>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let row = flat_group(id.group, id.groups);
    if row >= params.batch { return; }
    var steps = vec2u(params.steps, 0u);
    var count = vec2u(params.width, 0u);
    if given(params.lengths_at) { steps = load_lengths(row); }
    if given(params.target_lengths_at) { count = load_target_lengths(row); }
    let are_good = vec2(is_below(steps, params.steps + 1u), is_below(count, params.width + 1u));
    if !are_good.x { note_length_fault(params.first_row + row, steps); }
    if !are_good.y { note_target_length_fault(params.first_row + row, count); }
    let end = select(0u, count.x, are_good.y);

    for (var at = id.thread; at < end; at += THREADS) {
        let label = load_targets(row * params.width + at);
        let is_good = is_below(label, params.classes) && label.x != params.blank;
        if !is_good { note_target_fault((params.first_row + row) * params.width + at, label); }
        classes[at] = select(ABSENT, label.x, is_good);
    }
    workgroupBarrier();
    var is_bad = !all(are_good);
    for (var at = id.thread; at < end; at += THREADS) {
        var label = Label(classes[at], ABSENT, 1u, 0u);
        for (var other = 0u; other < end; other++) {
            is_bad |= classes[other] == ABSENT;
            if classes[other] == label.x && other < at { label.z = 0u; }
            if classes[other] == label.x && other > at { label.y = min(label.y, other); }
        }
        labels[params.labels_at / 4u + row * params.width + at] = label;
    }
    if id.thread == 0u { rows[params.rows_at / 4u + row] = select(Row(steps.x, end, 0u, 0u), Row(0u, 0u, 1u, 0u), is_bad); }
}
