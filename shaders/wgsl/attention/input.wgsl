// The queries, the keys or the values: f32 or f16, with rows of aligned quads.
//
// Widening a half waits for its load, so a load that is to run ahead keeps the bits.

override $upper_IS_HALF: bool;

struct Params {
    // Of the batch, a head and a row, in quads.
    $name_strides: vec2i,
    $name_pitch: i32,
    $name_at: u32,
}

@group(0) @binding($slot) var<storage, read> $name: array<vec4u>;
@group(0) @binding($slot) var<storage, read> $name_pairs: array<vec2u>;

// `head` has the batch first.
fn fetch_$name(head: vec2u, row: u32, quad: u32) -> vec4u {
    let at = params.$name_at / 4u + dot(head, bitcast<vec2u>(params.$name_strides)) + row * bitcast<u32>(params.$name_pitch) + quad;
    if $upper_IS_HALF { return $name_pairs[at].xyxy; }
    return $name[at];
}

fn widen_$name(bits: vec4u) -> vec4f {
    if $upper_IS_HALF { return vec4f(unpack2x16float(bits.x), unpack2x16float(bits.y)); }
    return bitcast<vec4f>(bits);
}
