// Adds each entry's row to the table with float atomics, a thread an element. It needs no sort, so
// it wins for few ids, but the order of the sums varies from run to run.

#import vkseq/launch

const THREADS = 256u;

struct Params {
    table_at: u32,
    rows_at: u32,
    rate_at: u32,
    count: u32,
    first_row: u32,
    end_row: u32,
    width: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> table: array<atomic<f32>>;
@group(0) @binding(1) var<storage, read> rows: array<f32>;
@group(0) @binding(2) var<storage, read> entries: array<vec4u>; // (key, row of `rows`, scale, -)
@group(0) @binding(3) var<storage, read> rate: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let position = flat_thread(id) / params.width;
    let column = flat_thread(id) % params.width;
    if position >= params.count { return; }
    let entry = entries[position];
    if entry.x < params.first_row || entry.x >= params.end_row { return; }
    var value = rows[params.rows_at + entry.y * params.width + column] * bitcast<f32>(entry.z);
    if given(params.rate_at) { value *= -rate[params.rate_at]; }
    atomicAdd(&table[params.table_at + (entry.x - params.first_row) * params.width + column], value);
}
