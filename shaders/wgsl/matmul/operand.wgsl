// One operand of the f32 product, seen as [m or n, k].

// Whether memory runs along k, and whether it is aligned for quads in the direction that it runs.
override $upper_ALONG_K: bool;
override $upper_WIDE: bool;

@group(0) @binding($slot) var<storage, read> $name: array<f32>;
@group(0) @binding($slot) var<storage, read> $name_quads: array<vec4f>;

// The 4 x 4 block at `corner`, as four quads along memory. Past `end`, k has zeros. Rows and columns
// there repeat the last, since their results are not stored.
fn fetch_$name(corner: vec2u, end: vec2u, is_whole: bool) -> mat4x4f {
    let along = select(vec2u(1u, 0u), vec2u(0u, 1u), $upper_ALONG_K);
    var block = mat4x4f();
    for (var line = 0u; line < 4u; line++) {
        let first = corner + line * along.yx;
        if $upper_WIDE {
            let place = vec2u(min(first.x, end.x - 1u), first.y);
            let pitch = dot(bitcast<vec2u>(params.$name_strides >> vec2u(2u)), along.yx);
            let at = params.$name_at / 4u + dot(place, along.yx) * pitch + dot(place, along) / 4u;
            if is_whole || place.y < end.y { block[line] = $name_quads[at]; }
        } else {
            for (var i = 0u; i < 4u; i++) {
                let place = vec2u(min(first.x + i * along.x, end.x - 1u), first.y + i * along.y);
                if is_whole || place.y < end.y { block[line][i] = $name[params.$name_at + dot(place, bitcast<vec2u>(params.$name_strides))]; }
            }
        }
    }
    return block;
}

fn $name_by_k(block: mat4x4f) -> mat4x4f {
    if $upper_ALONG_K { return transpose(block); }
    return block;
}
