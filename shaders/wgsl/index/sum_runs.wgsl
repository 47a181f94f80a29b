// Adds up the rows of equal keys in a sorted list, in a fixed order and with no atomics.
//
// A thread owns one quad of one chunk. A run of equal keys inside its chunk is complete, and goes
// to the table. The first and the last may go on in a neighbour, so they are passed on as two
// entries of a shorter list, for the next dispatch. Every table row is thus written once, and the
// time does not depend on how skewed the ids are.

#import vkseq/launch
#import common/quads_in name=rows slot=1
#import common/quads_out name=next_rows slot=2
#import index/table access=read_write

const THREADS = 256u;
const CHUNK = 32u;
const IN_FLIGHT = 8u;

override ACCUMULATE: bool;

struct Params {
    table_at: u32,
    rows_at: u32,
    next_rows_at: u32,
    next_entries_at: u32,
    rate_at: u32,
    count: u32,
    first_row: u32,
    end_row: u32,
    width: u32,
}
var<immediate> params: Params;

@group(0) @binding(3) var<storage, read> entries: array<vec4u>; // (key, row of `rows`, scale, -)
@group(0) @binding(4) var<storage, read_write> next_entries: array<vec4u>;
@group(0) @binding(5) var<storage, read> rate: array<f32>;

// The host sends an f16 table here only where it is WIDE.
fn add_to_table(key: u32, columns: Quad, total: vec4f) {
    if !in_shard(key) { return; }
    var values = total;
    if given(params.rate_at) { values *= -rate[params.rate_at]; }
    if ACCUMULATE { values += load_row(key, columns); }
    let at = place_in_table(key, columns);
    if HALF {
        let low = vec2u(to_f16_bits(values.x), to_f16_bits(values.z));
        table_pairs[at.x / 4u] = low | (vec2u(to_f16_bits(values.y), to_f16_bits(values.w)) << vec2u(16u));
    } else if WIDE {
        table_quads[at.x / 4u] = values;
    } else {
        for (var i = 0u; i < 4u; i++) {
            if columns.present[i] { table[at[i]] = bitcast<u32>(values[i]); }
        }
    }
}

fn pass_on(slot: u32, key: u32, columns: Quad, total: vec4f) {
    store_next_rows(slot * params.width, columns, total);
    if columns.at.x == 0u { next_entries[slot] = vec4u(key, slot, bitcast<u32>(1.0f), 0u); }
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let quads = div_ceil(params.width, 4u);
    let chunk = flat_thread(id) / quads;
    if chunk >= div_ceil(params.count, CHUNK) { return; }
    let columns = neighbours(flat_thread(id) % quads, params.width);
    let end = min((chunk + 1u) * CHUNK, params.count);
    let is_last_list = !given(params.next_rows_at) || !given(params.next_entries_at);

    let first_key = entries[chunk * CHUNK].x;
    var key = first_key;
    var total = vec4f();
    for (var first = chunk * CHUNK; first < end; first += IN_FLIGHT) {
        var listed: array<vec4u, IN_FLIGHT>;
        var values: array<vec4f, IN_FLIGHT>;
        for (var i = 0u; i < IN_FLIGHT; i++) { listed[i] = entries[min(first + i, end - 1u)]; }
        for (var i = 0u; i < IN_FLIGHT; i++) {
            values[i] = load_rows(listed[i].y * params.width, only_if(columns, in_shard(listed[i].x)));
        }
        for (var i = 0u; i < IN_FLIGHT; i++) {
            if listed[i].x != key {
                if key == first_key && !is_last_list {
                    pass_on(2u * chunk, key, columns, total);
                } else {
                    add_to_table(key, columns, total);
                }
                key = listed[i].x;
                total = vec4f();
            }
            if first + i < end { total += values[i] * bitcast<f32>(listed[i].z); }
        }
    }
    if is_last_list {
        add_to_table(key, columns, total);
        return;
    }
    if key == first_key { pass_on(2u * chunk, key, columns, vec4f()); }
    pass_on(2u * chunk + 1u, key, columns, total);
}
