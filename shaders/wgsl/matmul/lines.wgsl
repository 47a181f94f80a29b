// Copies an f32 matrix into aligned lines that are padded with zeros, as f32 or as f16.

#if halves
enable f16;
alias Element = f16;
#else
alias Element = f32;
#endif

#import vkseq/launch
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

@group(0) @binding(1) var<storage, read_write> y: array<vec4<Element>>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let line = flat_thread(id) / params.line_quads;
    if line >= params.lines { return; }
    let values = load_x(line * params.x_pitch, neighbours(flat_thread(id) % params.line_quads, params.width));
    y[params.y_at / 4u + flat_thread(id)] = vec4<Element>(values);
}
