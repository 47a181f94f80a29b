// A tensor of any type whose elements are written as bits. Those that a type has no room for are dropped.

#import common/casts

struct Params { $name_at: u32 }
var<immediate> params: Params;

@group(0) @binding($slot) var<storage, read_write> $name: array<u32>;
@group(0) @binding($slot) var<storage, read_write> $name_pairs: array<vec2u>;
@group(0) @binding($slot) var<storage, read_write> $name_quads: array<vec4u>;
@group(0) @binding($slot) var<storage, read_write> $name_shared: array<atomic<u32>>;

// Other threads, or nobody, may own the rest of the word.
fn store_part_$name(word: u32, value: u32, mask: u32) {
    if mask == 0xffffffffu {
        $name[word] = value;
    } else if mask != 0u {
        atomicAnd(&$name_shared[word], ~mask);
        atomicOr(&$name_shared[word], value & mask);
    }
}

fn store_$name(dtype: u32, offset: u32, bits: vec2u) {
    let at = params.$name_at + offset;
    if dtype == I64 {
        $name_pairs[at] = bits;
        return;
    }
    let per_word = 32u / bits_in(dtype);
    let shift = at % per_word * bits_in(dtype);
    store_part_$name(at / per_word, bits.x << shift, insertBits(0u, 0xffffffffu, shift, bits_in(dtype)));
}

// Four aligned neighbours, of any type but I64, with no bits to spare.
fn store_quad_$name(dtype: u32, offset: u32, bits: vec4u) {
    let at = (params.$name_at + offset) / 4u;
    if dtype == U8 {
        $name[at] = dot(bits, vec4u(1u, 1u << 8u, 1u << 16u, 1u << 24u));
    } else if dtype == F16 {
        $name_pairs[at] = bits.xz | (bits.yw << vec2u(16u));
    } else {
        $name_quads[at] = bits;
    }
}
