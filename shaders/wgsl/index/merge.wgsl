// One pass of a merge sort of each row, which keeps only the best `k` of every run.
//
// A thread finds the rank of one entry among FAN_IN neighbouring runs, by a binary search in each. An entry
// is a 64-bit key and an index. No two are equal, so no two get the same rank.

#import common/elements_in name=x slot=0
#import vkseq/launch

const THREADS = 256u;
const FAN_IN = 16u;

// The first pass reads elements of this type, and the last writes indices alone.
override IS_FIRST: bool;
override IS_LAST: bool;
override X_TYPE: u32;
override SMALLEST: bool;
override LAST_OF_EQUALS: bool;

struct Params {
    y_at: u32,
    rows: u32,
    // Those of each row that this dispatch ranks.
    entries: u32,
    first_entry: u32,
    // The elements of a row that this dispatch covers, from `first`, and those that a run has come from.
    width: u32,
    first: u32,
    cover: u32,
    k: u32,
    // From row to row, in entries.
    x_pitch: u32,
    y_pitch: u32,
    // From run to run in `y`.
    merged_pitch: u32,
}

@group(0) @binding(1) var<storage, read_write> y: array<u32>;
@group(0) @binding(1) var<storage, read_write> y_entries: array<vec4u>;

fn entry_at(row: u32, at: u32) -> vec4u {
    if !IS_FIRST { return load_quad_x(U32, 4u * (row * params.x_pitch + at)); }
    let bits = load_x(X_TYPE, row * params.x_pitch + at);
    var key = as_integer(X_TYPE, bits) ^ Long(0u, SIGN);
    if is_float(X_TYPE) { key = Long(sort_key(bitcast<u32>(as_float(X_TYPE, bits))), 0u); }
    return vec4u(select(key, ~key, SMALLEST), params.first + at, 0u);
}

fn comes_before(a: vec4u, b: vec4u) -> bool {
    return unsigned_less(b.xy, a.xy) || (all(a.xy == b.xy) && select(a.z < b.z, b.z < a.z, LAST_OF_EQUALS));
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let pitch = min(params.k, params.cover);
    let runs = div_ceil(params.width, params.cover);
    let row = flat_thread(id) / params.entries;
    let at = params.first_entry + flat_thread(id) % params.entries;
    if row >= params.rows || at / pitch * params.cover + at % pitch >= params.width { return; }
    let entry = entry_at(row, at);
    let merged = at / pitch / FAN_IN;
    var rank = 0u;
    for (var run = merged * FAN_IN; run < min((merged + 1u) * FAN_IN, runs) && rank < params.k; run++) {
        var low = 0u;
        for (var high = min(pitch, params.width - run * params.cover); low < high;) {
            let middle = (low + high) / 2u;
            if comes_before(entry_at(row, run * pitch + middle), entry) { low = middle + 1u; } else { high = middle; }
        }
        rank += low;
    }
    if rank >= params.k { return; }
    let place = row * params.y_pitch + merged * params.merged_pitch + rank;
    if IS_LAST { y[params.y_at + place] = entry.z; } else { y_entries[params.y_at / 4u + place] = entry; }
}
