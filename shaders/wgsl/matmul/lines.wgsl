// Copies a float matrix into aligned lines that are padded with zeros, as f32 or as f16.

#if halves
enable f16;
alias Element = f16;
#else
alias Element = f32;
#endif

#import vkseq/launch
#import common/elements_in name=x slot=0

const THREADS = 256u;

override X_TYPE: u32;
// Whether its lines are aligned quads.
override WIDE: bool;

struct Params {
    y_at: u32,
    lines: u32,
    width: u32,
    x_pitch: u32,
    line_quads: u32,
}

@group(0) @binding(1) var<storage, read_write> y: array<vec4<Element>>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let line = flat_thread(id) / params.line_quads;
    if line >= params.lines { return; }
    let column = flat_thread(id) % params.line_quads * 4u;
    var bits = vec4u();
    if WIDE && column < params.width { bits = load_quad_x(X_TYPE, line * params.x_pitch + column); }
    for (var i = 0u; i < 4u; i++) {
        // With no branch, the four loads are in flight together.
        let at = line * params.x_pitch + min(column + i, params.width - 1u);
        if !WIDE { bits[i] = select(0u, load_x(X_TYPE, at).x, column + i < params.width); }
    }
    y[params.y_at / 4u + flat_thread(id)] = vec4<Element>(as_floats(X_TYPE, bits));
}
