// Layer norm or RMS norm, and an activation. A thread writes only what it has read, so it can run in place.

#aliased
#import common/quads_out name=y slot=3
#import norm/normalise

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    start_row(join_lane_group(id));
    normalise();
    if !has_reduced(STATISTICS) { return; }
    for (var i = 0u; i < QUADS; i++) { normal[i] = activate(affine(i)); }
    for (var i = 0u; i < QUADS; i++) { store_y(row_start(), columns(i), normal[i]); }
}
