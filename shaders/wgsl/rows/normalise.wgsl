// The part of layer norm that both passes share. It takes reductions 0 and 1.

#import common/activation
#import common/quads_in name=x slot=0
#import common/quads_in name=weight slot=1
#import common/quads_in name=bias slot=2
#import rows/row

struct Params {
    x_at: u32,
    weight_at: u32,
    bias_at: u32,
    y_at: u32,
    d_y_at: u32,
    d_x_at: u32,
    d_weight_at: u32,
    d_bias_at: u32,
    rows: u32,
    width: u32,
    pieces: u32,
    // How many teams share the rows of the backward pass among them.
    bands: u32,
    eps: f32,
    slope: f32,
}
var<immediate> params: Params;

var<private> normal: array<vec4f, QUADS>;

// Fills `normal` with the row at mean 0 and variance 1, and returns the factor that it took.
fn normalise() -> f32 {
    for (var i = 0u; i < QUADS; i++) { normal[i] = load_x(row_start(), columns(i)); }
    // Sums are taken around the row's first element, so that a large mean costs no digits. That
    // element travels with the sums, since in place another piece may have overwritten it.
    var first = 0.0;
    if row < params.rows { first = x[params.x_at + row_start()]; }
    var sums = vec4f();
    for (var i = 0u; i < QUADS; i++) { sums += select(vec4f(), normal[i] - first, columns(i).present); }
    let totals = row_sums(0u, vec2f(sum_of(sums), select(0.0, first, leads_row())));
    let mean = totals.x / f32(params.width);

    var squares = vec4f();
    for (var i = 0u; i < QUADS; i++) {
        let present = columns(i).present;
        normal[i] = select(vec4f(), normal[i] - totals.y, present) - select(vec4f(), vec4f(mean), present);
        squares += normal[i] * normal[i];
    }
    let scale = inverseSqrt(row_sum(1u, sum_of(squares)) / f32(params.width) + params.eps);
    for (var i = 0u; i < QUADS; i++) { normal[i] *= scale; }
    return scale;
}

fn scale_of(i: u32) -> vec4f {
    if given(params.weight_at) { return load_weight(0u, columns(i)); }
    return vec4f(1.0);
}

// What the activation sees.
fn affine(i: u32) -> vec4f {
    if given(params.bias_at) { return normal[i] * scale_of(i) + load_bias(0u, columns(i)); }
    return normal[i] * scale_of(i);
}
