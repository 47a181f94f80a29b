// A tensor of any type whose elements are read as bits.

#import common/casts

struct Params { $name_at: u32 }
var<immediate> params: Params;

@group(0) @binding($slot) var<storage, read> $name: array<u32>;
@group(0) @binding($slot) var<storage, read> $name_pairs: array<vec2u>;
@group(0) @binding($slot) var<storage, read> $name_quads: array<vec4u>;

fn load_$name(dtype: u32, offset: u32) -> vec2u {
    let at = params.$name_at + offset;
    if dtype == I64 { return $name_pairs[at]; }
    let per_word = 32u / bits_in(dtype);
    return vec2u(extractBits($name[at / per_word], at % per_word * bits_in(dtype), bits_in(dtype)), 0u);
}

// Four aligned neighbours, of any type but I64.
fn load_quad_$name(dtype: u32, offset: u32) -> vec4u {
    let at = (params.$name_at + offset) / 4u;
    if dtype == U8 { return (vec4u($name[at]) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(0xffu); }
    if dtype == F16 { return ($name_pairs[at].xxyy >> vec4u(0u, 16u, 0u, 16u)) & vec4u(0xffffu); }
    return $name_quads[at];
}
