// The gradients of both norms. The statistics are computed again, which is free once the row is in
// registers. A lane group takes every `bands`th row, and keeps its share of the sums over rows.

#import common/activation
#import common/quads_in name=d_y slot=3
#import common/quads_out name=d_x slot=4
#import common/quads_out name=d_weight slot=5
#import common/quads_out name=d_bias slot=6
#import norm/normalise

override REDUCTIONS = STATISTICS + 1u;

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    start_row(join_lane_group(id));
    let band = row;
    var weight_sums: array<vec4f, QUADS>;
    var bias_sums: array<vec4f, QUADS>;
    for (var first = 0u; first < params.rows; first += params.bands) {
        row = select(params.rows, first + band, band < params.bands);
        var d_normal: array<vec4f, QUADS>;
        for (var i = 0u; i < QUADS; i++) { d_normal[i] = load_d_y(row_start(), columns(i)); }
        let scale = normalise();

        var sums = vec2f();
        for (var i = 0u; i < QUADS; i++) {
            let d_affine = select(vec4f(), activation_gradient(affine(i), d_normal[i]), columns(i).present);
            weight_sums[i] += select(vec4f(), d_affine * normal[i], columns(i).present);
            bias_sums[i] += d_affine;
            d_normal[i] = d_affine * scale_of(i);
            sums += vec2f(sum_of(d_normal[i]), dot(d_normal[i], normal[i]));
        }
        let means = row_sums(STATISTICS, sums) / f32(params.width);
        if has_reduced(REDUCTIONS) && given(params.d_x_at) {
            for (var i = 0u; i < QUADS; i++) {
                store_d_x(row_start(), columns(i), scale * (d_normal[i] - select(0.0, means.x, CENTRES) - normal[i] * means.y));
            }
        }
    }

    row = band;
    if !has_reduced(REDUCTIONS) || band >= params.bands { return; }
    for (var i = 0u; i < QUADS; i++) {
        if given(params.d_weight_at) { store_d_weight(row_start(), columns(i), weight_sums[i]); }
        if given(params.d_bias_at) { store_d_bias(row_start(), columns(i), bias_sums[i]); }
    }
}
