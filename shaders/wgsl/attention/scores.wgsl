// What the kernels of attention share: their inputs, their share of the work, and the masks.

#arguments
#import attention/input name=q upper=Q slot=0
#import attention/input name=k upper=K slot=1
#import attention/input name=v upper=V slot=2
#import attention/result
#import common/elements_in name=mask slot=3

override KEY_QUADS: u32;
override MASK_TYPE: u32;
override HAS_MASK: bool;
override CAUSAL: bool;

struct Params {
    // Of the batch and a head, and of a query and a key.
    mask_strides: vec2i,
    mask_steps: vec2i,
    keys: u32,
    keys_per_split: u32,
    // The keys that come before the first query.
    past: u32,
    scale: f32,
}

// A workgroup's.
struct Share {
    plane: u32,
    split: u32,
    first_row: u32,
    // The first key, and the end.
    keys: vec2u,
    exists: bool,
}

// The last rows come first, since under a causal mask they have the most to do.
fn share_of(group: u32, rows: u32) -> Share {
    let tiles = div_ceil(params.rows, rows);
    let splits = max(div_ceil(params.keys, params.keys_per_split), 1u);
    let first_row = (tiles - 1u - group / (params.planes * splits)) * rows;
    let split = group / params.planes % splits;
    let last_query = min(first_row % params.queries + rows, params.queries) - 1u;
    let end = min((split + 1u) * params.keys_per_split, select(params.keys, min(params.keys, params.past + last_query + 1u), CAUSAL));
    return Share(group % params.planes, split, first_row, vec2u(split * params.keys_per_split, end), group < tiles * params.planes * splits);
}

// The keys of a share that a row may see end here.
fn keys_end(share: Share, row: Row) -> u32 { return select(share.keys.y, min(share.keys.y, params.past + row.query + 1u), CAUSAL); }

fn score_of(row: Row, key: u32, product: f32) -> f32 {
    let score = product * params.scale;
    if !HAS_MASK || !given(params.mask_at) { return score; }
    let at = dot(row.head, bitcast<vec2u>(params.mask_strides)) + dot(vec2u(row.query, min(key, params.keys - 1u)), bitcast<vec2u>(params.mask_steps));
    let bits = load_mask(MASK_TYPE, at);
    if MASK_TYPE == U8 { return bitcast<f32>(select(SIGN | INFINITY, bitcast<u32>(score), bits.x != 0u)); }
    return score + as_float(MASK_TYPE, bits);
}

fn store_sums(share: Share, number: u32, quad: u32, sums: vec4f, largest: f32, total: f32) {
    if number >= params.rows || quad >= VALUE_QUADS { return; }
    if !given(params.partial_at) {
        store_result(row_of(share.plane, number), quad, sums, total);
        return;
    }
    let at = partial_row(share.split, share.plane, number);
    partial[at + quad] = sums;
    if quad == 0u { partial[at + VALUE_QUADS] = vec4f(largest, total, 0.0, 0.0); }
}
