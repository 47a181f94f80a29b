// One of `key_gradients.wgsl`, if it is wanted. It is f32, or in the chunked form also f16.

override $upper_IS_HALF: bool;

struct Params { $name_at: u32 }

@group(0) @binding($slot) var<storage, read_write> $name: array<f32>;

fn store_$name(offset: u32, value: f32) {
    if !given(params.$name_at) { return; }
#if $chunked
    if $upper_IS_HALF { $name_halves[params.$name_at + offset] = f16(value); }
#endif
    if !$upper_IS_HALF { $name[params.$name_at + offset] = value; }
}

#if $chunked
@group(0) @binding($slot) var<storage, read_write> $name_halves: array<f16>;
@group(0) @binding($slot) var<storage, read_write> $name_vectors: array<vec4f>;

// At the key `first` of a row that begins at `start`.
fn store_octet_of_$name(start: u32, first: u32, own: Octet) {
    if !given(params.$name_at) { return; }
    let at = (params.$name_at + start + first) / PER_VECTOR;
    if !IN_OCTETS {
        for (var e = 0u; e < PER_VECTOR; e++) {
            if first + e < KEY_WIDTH { store_$name(start + first + e, own[e / 4u][e % 4u]); }
        }
    } else if $upper_IS_HALF {
        $name_vectors[at] = halves_of(own);
    } else {
        for (var quad = 0u; quad < 2u; quad++) { $name_vectors[2u * at + quad] = own[quad]; }
    }
}
#endif
