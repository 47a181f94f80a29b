// The part of layer norm and RMS norm that both passes share.

#import common/quads_in name=x slot=0
#import common/quads_in name=weight slot=1
#import common/quads_in name=bias slot=2
#import reduce/row

override CENTRES: bool;
// The reductions that `normalise` takes.
override STATISTICS = select(1u, 2u, CENTRES);

struct Params {
    x_at: u32,
    heads_at: u32,
    weight_at: u32,
    bias_at: u32,
    d_y_at: u32,
    d_x_at: u32,
    d_weight_at: u32,
    d_bias_at: u32,
    // How many lane groups share the rows of the backward pass among them.
    bands: u32,
    eps: f32,
}
var<immediate> params: Params;

@group(0) @binding(7) var<storage, read> heads: array<f32>; // `x` from the first element of the first row.

var<private> normal: array<vec4f, QUADS>;

// Fills `normal` with the row at a mean square of 1, and returns the factor that it took.
fn normalise() -> f32 {
    for (var i = 0u; i < QUADS; i++) { normal[i] = load_x(row_start(), columns(i)); }
    if CENTRES { return standardise(); }
    var squares = vec4f();
    for (var i = 0u; i < QUADS; i++) { squares += normal[i] * normal[i]; }
    let scale = inverseSqrt(row_sum(0u, sum_of(squares)) / f32(params.width) + params.eps);
    for (var i = 0u; i < QUADS; i++) { normal[i] *= scale; }
    return scale;
}

// To mean 0 and variance 1.
fn standardise() -> f32 {
    // The mean is estimated around the row's first element, which makes it exact for a constant row.
    // That element travels with the sums, since in place another piece may have overwritten it.
    var head = 0.0;
    if row < params.rows { head = heads[params.heads_at + row * params.width]; }
    var sums = vec4f();
    for (var i = 0u; i < QUADS; i++) { sums += select(vec4f(), normal[i] - head, columns(i).present); }
    let totals = row_sums(0u, vec2f(sum_of(sums), select(0.0, head, leads_row())));
    let estimate = totals.y + totals.x / f32(params.width);

    // The deviations from it give what it missed, so neither a large mean nor an outlier costs digits.
    sums = vec4f();
    var squares = vec4f();
    for (var i = 0u; i < QUADS; i++) {
        normal[i] = select(vec4f(), normal[i] - estimate, columns(i).present);
        sums += normal[i];
        squares += normal[i] * normal[i];
    }
    let moments = row_sums(1u, vec2f(sum_of(sums), sum_of(squares))) / f32(params.width);
    let scale = inverseSqrt(max(moments.y - moments.x * moments.x, 0.0) + params.eps);
    for (var i = 0u; i < QUADS; i++) { normal[i] = (normal[i] - moments.x) * scale; }
    return scale;
}

fn scale_of(i: u32) -> vec4f {
    if given(params.weight_at) { return load_weight(column_zero(), columns(i)); }
    return vec4f(1.0);
}

// What the activation sees.
fn affine(i: u32) -> vec4f {
    if given(params.bias_at) { return normal[i] * scale_of(i) + load_bias(column_zero(), columns(i)); }
    return normal[i] * scale_of(i);
}
