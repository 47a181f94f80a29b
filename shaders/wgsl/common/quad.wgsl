// Kernels move floats four at a time. Where the host has found every tensor aligned for it, a quad
// is four neighbours and takes one access; otherwise its elements are moved one by one.

override WIDE: bool;

struct Quad {
    at: vec4u,
    present: vec4<bool>,
}

// Four neighbours in a row of `width`.
fn neighbours(index: u32, width: u32) -> Quad {
    let at = 4u * index + vec4u(0u, 1u, 2u, 3u);
    return Quad(at, select(at, at.xxxx, WIDE) < vec4u(width));
}

fn only_if(quad: Quad, wanted: bool) -> Quad { return Quad(quad.at, quad.present & vec4(wanted)); }

fn sum_of(quad: vec4f) -> f32 { return (quad.x + quad.y) + (quad.z + quad.w); }
