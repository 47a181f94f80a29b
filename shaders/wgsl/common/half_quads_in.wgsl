// An f16 tensor that is read in quads, on a device that has the type. Absent elements read as zero.

#import common/quad

@group(0) @binding($slot) var<storage, read> $name: array<f16>;
@group(0) @binding($slot) var<storage, read> $name_quads: array<vec4<f16>>;

fn load_$name(origin: u32, quad: Quad) -> vec4f {
    let at = params.$name_at + origin + quad.at;
    var values = vec4<f16>();
    if WIDE {
        if quad.present.x { values = $name_quads[at.x / 4u]; }
    } else {
        for (var i = 0u; i < 4u; i++) {
            if quad.present[i] { values[i] = $name[at[i]]; }
        }
    }
    return vec4f(values);
}
