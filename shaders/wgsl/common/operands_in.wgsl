// A float tensor that a product reads where it lies.
//
// Keeping subnormal halves on every driver would take longer than reading them. Widening a half waits
// for its load, so a branch may load a word but should not widen it: loads would go one after another.

#import common/dtype

override $upper_TYPE: u32;

struct Params { $name_at: u32 }
var<immediate> params: Params;

@group(0) @binding($slot) var<storage, read> $name: array<u32>;
@group(0) @binding($slot) var<storage, read> $name_pairs: array<vec2u>;
@group(0) @binding($slot) var<storage, read> $name_quads: array<vec4f>;

fn word_of_$name(offset: u32) -> u32 { return $name[(params.$name_at + offset) >> u32($upper_TYPE == F16)]; }

fn widen_$name(word: u32, offset: u32) -> f32 {
    if $upper_TYPE == F16 { return unpack2x16float(word >> ((params.$name_at + offset) % 2u * 16u)).x; }
    return bitcast<f32>(word);
}

fn element_of_$name(offset: u32) -> f32 { return widen_$name(word_of_$name(offset), offset); }

// Counted from an aligned element, so that all loads of a row share one address.
fn quad_of_$name(aligned: u32, quad: u32) -> vec4f {
    let at = (params.$name_at + aligned) / 4u + quad;
    if $upper_TYPE == F16 { return vec4f(unpack2x16float($name_pairs[at].x), unpack2x16float($name_pairs[at].y)); }
    return $name_quads[at];
}

// For a load that runs ahead: the bits of an aligned quad, and later its values.
fn fetch_quad_of_$name(offset: u32) -> vec4u {
    if $upper_TYPE == F16 { return $name_pairs[(params.$name_at + offset) / 4u].xyxy; }
    return bitcast<vec4u>($name_quads[(params.$name_at + offset) / 4u]);
}

fn widen_quad_of_$name(bits: vec4u) -> vec4f {
    if $upper_TYPE == F16 { return vec4f(unpack2x16float(bits.x), unpack2x16float(bits.y)); }
    return bitcast<vec4f>(bits);
}
