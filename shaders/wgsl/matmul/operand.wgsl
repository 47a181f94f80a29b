// One operand of the f32 product, seen as [m or n, k].

// Whether memory runs along k, and whether it is aligned for quads in the direction that it runs.
override $upper_ALONG_K: bool;
override $upper_WIDE: bool;

@group(0) @binding($slot) var<storage, read> $name: array<f32>;
@group(0) @binding($slot) var<storage, read> $name_quads: array<vec4f>;

// The 4 x 4 block at `corner`, as four quads along memory. What lies past `end` is zero.
fn fetch_$name(corner: vec2u, end: vec2u) -> mat4x4f {
    let strides = bitcast<vec2u>(params.$name_strides);
    let along = select(vec2u(1u, 0u), vec2u(0u, 1u), $upper_ALONG_K);
    var block = mat4x4f();
    for (var line = 0u; line < 4u; line++) {
        let first = corner + line * along.yx;
        if $upper_WIDE {
            let at = params.$name_at + dot(first, along) + dot(first * strides, along.yx);
            if all(first < end) { block[line] = $name_quads[at / 4u]; }
        } else {
            for (var i = 0u; i < 4u; i++) {
                let place = first + i * along;
                if all(place < end) { block[line][i] = $name[params.$name_at + dot(place, strides)]; }
            }
        }
    }
    return block;
}

fn $name_by_k(block: mat4x4f) -> mat4x4f {
    if $upper_ALONG_K { return transpose(block); }
    return block;
}
