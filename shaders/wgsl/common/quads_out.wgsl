// An f32 tensor that is read and written in quads.

#import common/quads name=$name slot=$slot access=read_write

fn store_$name(origin: u32, quad: Quad, values: vec4f) {
    let at = params.$name_at + origin + quad.at;
    if WIDE {
        if quad.present.x { $name_quads[at.x / 4u] = values; }
    } else {
        for (var i = 0u; i < 4u; i++) {
            if quad.present[i] { $name[at[i]] = values[i]; }
        }
    }
}
