// One binding of an epilogue. `at` has the offsets of a quad's four elements, and `form` has IS_HALF and IS_WIDE.

@group(0) @binding($slot) var<storage, $access> $name: array<f32>;
@group(0) @binding($slot) var<storage, $access> $name_quads: array<vec4f>;
#if $halves
@group(0) @binding($slot) var<storage, $access> $name_halves: array<f16>;
@group(0) @binding($slot) var<storage, $access> $name_half_quads: array<vec4<f16>>;
#endif

fn linked_load_$name(form: u32, at: vec4u) -> vec4u {
#if $halves
    if form == IS_HALF + IS_WIDE { return bitcast<vec4u>(vec4f($name_half_quads[at.x / 4u])); }
    if form == IS_HALF { return bitcast<vec4u>(vec4f(vec4($name_halves[at.x], $name_halves[at.y], $name_halves[at.z], $name_halves[at.w]))); }
#endif
    if form == IS_WIDE { return bitcast<vec4u>($name_quads[at.x / 4u]); }
    return bitcast<vec4u>(vec4f($name[at.x], $name[at.y], $name[at.z], $name[at.w]));
}

#if $writes
fn linked_store_$name(form: u32, at: vec4u, bits: vec4u) {
    let values = floats(bits);
    if form == IS_WIDE && quad_places[0].exists { $name_quads[at.x / 4u] = values; }
    for (var e = 0u; e < 4u; e++) {
        if form == 0u && quad_places[e].exists { $name[at[e]] = values[e]; }
#if $halves
        if form == IS_HALF && quad_places[e].exists { $name_halves[at[e]] = f16(values[e]); }
#endif
    }
#if $halves
    if form == IS_HALF + IS_WIDE && quad_places[0].exists { $name_half_quads[at.x / 4u] = vec4<f16>(values); }
#endif
}
#endif
