// Divides each row by the root of its mean square, then scales, shifts and activates it.

#aliased
#import common/quads_out name=y slot=3
#import norm/normalise

const REDUCTIONS = 1u;

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    start_row(join_lane_group(id));
    var squares = vec4f();
    for (var i = 0u; i < QUADS; i++) { normal[i] = load_x(row_start(), columns(i)); }
    for (var i = 0u; i < QUADS; i++) { squares += normal[i] * normal[i]; }
    let scale = inverseSqrt(row_sum(0u, sum_of(squares)) / f32(params.width) + params.eps);
    if !has_reduced(REDUCTIONS) { return; }
    for (var i = 0u; i < QUADS; i++) { normal[i] *= scale; }
    for (var i = 0u; i < QUADS; i++) { store_y(row_start(), columns(i), activate(affine(i))); }
}
