// y[position] = table[ids[position]]. Neighbouring threads run along a row, several quads each.

#import vkseq/launch
#import common/quads_out name=y slot=1
#import index/ids
#import index/table access=read

const THREADS = 256u;

override QUADS: u32;

struct Params {
    table_at: u32,
    ids_at: u32,
    count_at: u32,
    fault_at: u32,
    count_fault_at: u32,
    y_at: u32,
    positions: u32,
    table_rows: u32,
    first_row: u32,
    end_row: u32,
    width: u32,
    row_threads: u32,
}
var<immediate> params: Params;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let position = flat_thread(invocation) / params.row_threads;
    let member = flat_thread(invocation) % params.row_threads;
    if position >= params.positions { return; }
    let id = checked_id(position, member == 0u);
    // The first shard also writes the rows of zeros.
    if !in_shard(id) && (id != NO_ID || params.first_row > 0u) { return; }

    var values: array<vec4f, QUADS>;
    for (var i = 0u; i < QUADS; i++) {
        values[i] = load_row(id, only_if(neighbours(i * params.row_threads + member, params.width), id != NO_ID));
    }
    for (var i = 0u; i < QUADS; i++) {
        store_y(position * params.width, neighbours(i * params.row_threads + member, params.width), values[i]);
    }
}
