// Casts an f32 matrix to f16 in lines of whole packets, padded with zeros, for `matmul/matrices`.

enable f16;

#import common/launch
#import common/quads_in name=x slot=0

const THREADS = 256u;

struct Params {
    x_at: u32,
    y_at: u32,
    lines: u32,
    width: u32,
    x_pitch: u32,
    line_quads: u32,
}
var<immediate> params: Params;

@group(0) @binding(1) var<storage, read_write> y: array<vec4<f16>>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let line = flat_thread(id) / params.line_quads;
    if line >= params.lines { return; }
    let values = load_x(line * params.x_pitch, neighbours(flat_thread(id) % params.line_quads, params.width));
    y[params.y_at / 4u + flat_thread(id)] = vec4<f16>(values);
}
