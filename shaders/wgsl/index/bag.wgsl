// The sum or mean of each bag's rows. A thread owns one quad of one bag, and adds in order.

#import vkseq/launch
#import common/quads_out name=y slot=1
#import index/ids
#import index/offsets
#import index/table access=read

const THREADS = 256u;
const IN_FLIGHT = 8u;

override MEAN: bool;
// Set for every shard and window but the first.
override ACCUMULATE: bool;

struct Params {
    // The positions that this dispatch covers, which bounds a thread's loop.
    window: vec2u,
    table_at: u32,
    ids_at: u32,
    count_at: u32,
    fault_at: u32,
    count_fault_at: u32,
    offsets_at: u32,
    offset_fault_at: u32,
    scales_at: u32,
    padding_before_at: u32,
    skipped_id: u32,
    y_at: u32,
    positions: u32,
    bags: u32,
    table_rows: u32,
    first_row: u32,
    end_row: u32,
    width: u32,
}
var<immediate> params: Params;

@group(0) @binding(2) var<storage, read> scales: array<f32>; // [position]

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let quads = max(div_ceil(params.width, 4u), 1u);
    let bag = flat_thread(invocation) / quads;
    let member = flat_thread(invocation) % quads;
    if bag >= params.bags { return; }
    let columns = neighbours(member, params.width);
    let range = bag_range(bag, member == 0u);
    let end = min(range.y, params.window.y);

    var total = vec4f();
    for (var first = max(range.x, params.window.x); first < end; first += IN_FLIGHT) {
        var ids: array<u32, IN_FLIGHT>;
        var rows: array<vec4f, IN_FLIGHT>;
        for (var i = 0u; i < IN_FLIGHT; i++) {
            ids[i] = NO_ID;
            if first + i < end { ids[i] = checked_id(first + i, member == 0u); }
            if ids[i] == params.skipped_id { ids[i] = NO_ID; }
        }
        for (var i = 0u; i < IN_FLIGHT; i++) { rows[i] = load_row(ids[i], only_if(columns, in_shard(ids[i]))); }
        for (var i = 0u; i < IN_FLIGHT; i++) {
            if given(params.scales_at) && in_shard(ids[i]) { rows[i] *= scales[params.scales_at + first + i]; }
            total += rows[i];
        }
    }
    if MEAN { total /= bag_size(range); }
    if ACCUMULATE { total += load_y(bag * params.width, columns); }
    store_y(bag * params.width, columns, total);
}
