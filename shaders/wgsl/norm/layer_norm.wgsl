// Layer norm or RMS norm. A thread writes only what it has read, so it can run in place.

#if halves
enable f16;
#endif

#aliased
#import elementwise/epilogue halves=halves
#import norm/normalise

const AT_ONCE = 1u;

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    start_row(join_lane_group(id));
    normalise();
    if !has_reduced(STATISTICS) || row >= params.rows { return; }
    for (var i = 0u; i < QUADS; i++) { normal[i] = affine(i); }
    for (var i = 0u; i < QUADS; i++) {
        let at = places_in_matrix(EPILOGUE, 0u, vec4u(row), column_zero() + columns(i).at, vec2u(params.rows, column_zero() + params.width));
        prefetch(EPILOGUE, 0u, at);
        finish(EPILOGUE, 0u, at, normal[i]);
    }
}
