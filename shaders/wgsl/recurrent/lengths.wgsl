// Checks each row's length once, and leaves it as u32. A bad one becomes 0.

#import common/fault name=fault slot=2
#import common/integers name=lengths type=LENGTH_TYPE slot=0
#import common/launch

const THREADS = 128u;

struct Params {
    lengths_at: u32,
    checked_at: u32,
    fault_at: u32,
    batch: u32,
    steps: u32,
}
var<immediate> params: Params;

@group(0) @binding(1) var<storage, read_write> checked: array<u32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let row = flat_thread(id);
    if row >= params.batch { return; }
    let length = load_lengths(row);
    let fits = is_below(length, params.steps + 1u);
    if !fits { note_fault(row, length); }
    checked[params.checked_at + row] = select(0u, length.x, fits);
}
