// Where the rows of attention lie, and how they are finished.
//
// A plane is one head of keys in one item of the batch. Its rows are the queries of all heads that share those keys. A row's
// softmax is taken online: its sums are weighed by exp(score - largest), for the largest score so far. Where the keys are split
// among workgroups, each leaves those sums for `merge.wgsl`.

#arguments
#import common/elements_out name=y slot=4
#import vkseq/launch

const LOWEST = -0x1.fffffep127f;

override VALUE_QUADS: u32;
override Y_TYPE: u32;
// What a row gets that sees no key.
override BLIND: f32;
override EXP_KEEPS_NAN: bool;

struct Params {
    // Of the batch and a head, and of a query.
    y_strides: vec2i,
    y_pitch: i32,
    planes: u32,
    key_heads: u32,
    rows: u32,
    queries: u32,
    partial_at: u32,
}
var<immediate> params: Params;

@group(0) @binding(5) var<storage, read_write> partial: array<vec4f>; // [split][plane][row][quad, and then the largest score and the total]

struct Row {
    // With the batch first.
    head: vec2u,
    query: u32,
}

fn key_head(plane: u32) -> vec2u { return vec2u(plane / params.key_heads, plane % params.key_heads); }

// One past the last is the last again. Its results are never stored.
fn row_of(plane: u32, number: u32) -> Row {
    let row = min(number, params.rows - 1u);
    return Row(key_head(plane) * vec2u(1u, params.rows / params.queries) + vec2u(0u, row / params.queries), row % params.queries);
}

fn weights_of(differences: vec4f) -> vec4f { return select(exp_or_nan(differences), exp(differences), EXP_KEEPS_NAN); }

fn weight_of(difference: f32) -> f32 { return weights_of(vec4f(difference)).x; }

fn partial_row(split: u32, plane: u32, row: u32) -> u32 {
    return params.partial_at / 4u + ((split * params.planes + plane) * params.rows + row) * (VALUE_QUADS + 1u);
}

fn store_result(row: Row, quad: u32, sums: vec4f, total: f32) {
    let values = select(sums / total, vec4f(BLIND), bitcast<u32>(total) == 0u);
    let at = dot(row.head, bitcast<vec2u>(params.y_strides)) + row.query * bitcast<u32>(params.y_pitch) + 4u * quad;
    store_quad_y(Y_TYPE, at, vec4u(float_bits(Y_TYPE, values.x), float_bits(Y_TYPE, values.y), float_bits(Y_TYPE, values.z), float_bits(Y_TYPE, values.w)));
}
