// Lists what each position adds to the gradient: to which table row, from which row of `d_y`, and
// times what. A position that adds nothing gets the key `table_rows`, which sorts last.

#import vkseq/launch
#import index/ids
#import index/offsets

const THREADS = 256u;

override MEAN: bool;

struct Params {
    ids_at: u32,
    count_at: u32,
    fault_at: u32,
    count_fault_at: u32,
    offsets_at: u32,
    offset_fault_at: u32,
    scales_at: u32,
    padding_before_at: u32,
    positions: u32,
    bags: u32,
    table_rows: u32,
    padding_id: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read> scales: array<f32>;
@group(0) @binding(1) var<storage, read_write> entries: array<vec4u>; // [position](key, source, scale, -)

// The last bag that starts at or before a position.
fn bag_of(position: u32) -> u32 {
    var low = 0u;
    for (var high = params.bags; high - low > 1u;) {
        let middle = (low + high) / 2u;
        if is_below(load_offsets(middle), position + 1u) { low = middle; } else { high = middle; }
    }
    return low;
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    let position = flat_thread(invocation);
    if given(params.offsets_at) && position < params.bags { bag_range(position, true); }
    if position >= params.positions { return; }
    var source = position;
    var scale = 1.0;
    var used = true;
    if given(params.offsets_at) {
        source = bag_of(position);
        let range = bag_range(source, false);
        used = position >= range.x && position < range.y;
        if MEAN { scale /= bag_size(range); }
    }
    if given(params.scales_at) { scale *= scales[params.scales_at + position]; }
    var id = NO_ID;
    if used { id = checked_id(position, true); }
    let key = select(id, params.table_rows, id == NO_ID || id == params.padding_id);
    entries[position] = vec4u(key, source, bitcast<u32>(scale), 0u);
}
