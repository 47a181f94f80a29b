// An f32 tensor that is read in quads, with the `access` given. Absent elements read as zero.

#import common/quad

@group(0) @binding($slot) var<storage, $access> $name: array<f32>;
@group(0) @binding($slot) var<storage, $access> $name_quads: array<vec4f>;

fn load_$name(origin: u32, quad: Quad) -> vec4f {
    let at = params.$name_at + origin + quad.at;
    var values = vec4f();
    if WIDE {
        if quad.present.x { values = $name_quads[at.x / 4u]; }
    } else {
        for (var i = 0u; i < 4u; i++) {
            if quad.present[i] { values[i] = $name[at[i]]; }
        }
    }
    return values;
}
