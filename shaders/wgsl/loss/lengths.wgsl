// Checks each row's length once, and leaves it as u32. A bad one becomes 0. After the last comes
// the batch times the longest: how many rows of a time-first sequence reach the longest row's end.

#import vkseq/fault name=fault slot=2
#import common/integers name=lengths type=LENGTH_TYPE slot=0
#import vkseq/launch

const THREADS = 128u;
// One group finds the longest, unless there are more rows than this.
const MOST_ROWS_SEARCHED = 16384u;

struct Params {
    lengths_at: u32,
    checked_at: u32,
    batch: u32,
    steps: u32,
}
var<immediate> params: Params;

@group(0) @binding(1) var<storage, read_write> checked: array<u32>;

var<workgroup> longest: array<u32, THREADS>;

fn checked_length(row: u32) -> u32 {
    let length = load_lengths(row);
    return select(0u, length.x, is_below(length, params.steps + 1u));
}

fn leave_longest(thread: u32) {
    var most = select(0u, params.steps, params.batch > MOST_ROWS_SEARCHED);
    for (var row = thread; row < min(params.batch, MOST_ROWS_SEARCHED); row += THREADS) { most = max(most, checked_length(row)); }
    longest[thread] = most;
    workgroupBarrier();
    if thread > 0u { return; }
    for (var other = 1u; other < min(params.batch, THREADS); other++) { most = max(most, longest[other]); }
    checked[params.checked_at + params.batch] = most * params.batch;
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    if flat_group(id.group, id.groups) == 0u { leave_longest(id.thread); }
    let row = flat_thread(id);
    if row >= params.batch { return; }
    let length = load_lengths(row);
    if !is_below(length, params.steps + 1u) { note_fault(row, length); }
    checked[params.checked_at + row] = checked_length(row);
}
