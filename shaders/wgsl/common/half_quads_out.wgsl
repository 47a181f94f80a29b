// An f16 tensor that is written in quads, on a device that has the type.

#import common/quad

@group(0) @binding($slot) var<storage, read_write> $name: array<f16>;
@group(0) @binding($slot) var<storage, read_write> $name_quads: array<vec4<f16>>;

fn store_$name(origin: u32, quad: Quad, values: vec4f) {
    let at = params.$name_at + origin + quad.at;
    if WIDE {
        if quad.present.x { $name_quads[at.x / 4u] = vec4<f16>(values); }
    } else {
        for (var i = 0u; i < 4u; i++) {
            if quad.present[i] { $name[at[i]] = f16(values[i]); }
        }
    }
}
