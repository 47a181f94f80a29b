// Scatters integers by atomics, whose order does not matter. With updates it adds them to their rows
// of a table of I64. Without, it leaves in each row of a table of I32 the number of its last entry.

#import vkseq/launch

const THREADS = 256u;

struct Params {
    rows_at: u32,
    updates_at: u32,
    table_at: u32,
    count: u32,
    width: u32,
    first_entry: u32,
    // The rows that are bound.
    first_row: u32,
    row_count: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read> rows: array<u32>;
@group(0) @binding(1) var<storage, read> updates: array<vec2u>; // [entry][column]
@group(0) @binding(2) var<storage, read_write> table: array<atomic<u32>>;
@group(0) @binding(2) var<storage, read_write> table_of_entries: array<atomic<i32>>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let item = flat_thread(id);
    if item >= params.count { return; }
    let row = rows[params.rows_at + item / params.width] - params.first_row;
    if row >= params.row_count { return; }
    let at = params.table_at + row * params.width + item % params.width;
    if given(params.updates_at) {
        let update = updates[params.updates_at + item];
        let before = atomicAdd(&table[2u * at], update.x);
        atomicAdd(&table[2u * at + 1u], update.y + u32(before + update.x < before));
    } else {
        atomicMax(&table_of_entries[at], i32(params.first_entry + item));
    }
}
