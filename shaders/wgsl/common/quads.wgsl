// A float tensor that is moved in quads, from `start` in its binding. Absent elements read as zero.

#import common/quad

@group(0) @binding($slot) var<storage, $access> $name: array<$element>;
@group(0) @binding($slot) var<storage, $access> $name_quads: array<vec4<$element>>;

fn load_$name(origin: u32, quad: Quad) -> vec4f {
    let at = $start + origin + quad.at;
    var values = vec4<$element>();
    if WIDE {
        if quad.present.x { values = $name_quads[at.x / 4u]; }
    } else {
        for (var i = 0u; i < 4u; i++) {
            if quad.present[i] { values[i] = $name[at[i]]; }
        }
    }
    return vec4f(values);
}

#if $writes
fn store_$name(origin: u32, quad: Quad, values: vec4f) {
    let at = $start + origin + quad.at;
    if WIDE {
        if quad.present.x { $name_quads[at.x / 4u] = vec4<$element>(values); }
    } else {
        for (var i = 0u; i < 4u; i++) {
            if quad.present[i] { $name[at[i]] = $element(values[i]); }
        }
    }
}
#endif
