// One operand of the f32 product, seen as [m or n, k].

// Whether memory runs along k, and how many aligned neighbours one load takes there: 1, 2 or 4.
override $upper_ALONG_K: bool;
override $upper_RUN: u32;

@group(0) @binding($slot) var<storage, read> $name: array<f32>;
@group(0) @binding($slot) var<storage, read> $name_pairs: array<vec2f>;
@group(0) @binding($slot) var<storage, read> $name_quads: array<vec4f>;

// The 4 x 4 block at `corner`, as four quads along memory. Past `end`, k has zeros. Rows and columns
// there repeat the last, since their results are not stored.
fn fetch_$name(corner: vec2u, end: vec2u, is_whole: bool) -> mat4x4f {
    let along = select(vec2u(1u, 0u), vec2u(0u, 1u), $upper_ALONG_K);
    var block = mat4x4f();
    for (var line = 0u; line < 4u; line++) {
        for (var i = 0u; i < 4u / $upper_RUN; i++) {
            let first = corner + line * along.yx + i * $upper_RUN * along;
            let place = vec2u(min(first.x, end.x - 1u), first.y);
            if !is_whole && place.y >= end.y { continue; }
            let pitch = dot(bitcast<vec2u>(params.$name_strides >> vec2u($upper_RUN / 2u)), along.yx);
            let run = params.$name_at / $upper_RUN + dot(place, along.yx) * pitch + dot(place, along) / $upper_RUN;
            if $upper_RUN == 4u {
                block[line] = $name_quads[run];
            } else if $upper_RUN == 2u {
                block[line] = select(block[line], $name_pairs[run].xyxy, vec4u(0u, 0u, 1u, 1u) == vec4u(i));
            } else {
                block[line][i] = $name[params.$name_at + dot(place, bitcast<vec2u>(params.$name_strides))];
            }
        }
    }
    return block;
}

fn $name_by_k(block: mat4x4f) -> mat4x4f {
    if $upper_ALONG_K { return transpose(block); }
    return block;
}
