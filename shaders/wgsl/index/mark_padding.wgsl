// 1 for each position that holds the padding id, and 0 for the others and for one past the end.

#import vkseq/launch
#import index/ids

const THREADS = 256u;

struct Params {
    ids_at: u32,
    count_at: u32,
    fault_at: u32,
    count_fault_at: u32,
    positions: u32,
    table_rows: u32,
    padding_id: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> marks: array<u32>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let position = flat_thread(invocation);
    if position > params.positions { return; }
    marks[position] = u32(position < params.positions && checked_id(position, false) == params.padding_id);
}
