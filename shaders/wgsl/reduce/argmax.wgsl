// The place of each row's largest or smallest element. With a temperature it draws from the softmax
// instead, by adding Gumbel noise first.

#import common/float
#import common/quads_in name=x slot=0
#import common/random slot=3
#import reduce/row

const REDUCTIONS = 1u;

override SAMPLES: bool;
override SMALLEST: bool;
// Which of equals is taken.
override LAST: bool;

struct Params {
    seed: vec3u,
    counter_at: u32,
    first_row: u32,
    x_at: u32,
    y_at: u32,
    temperature_at: u32,
}
var<immediate> params: Params;

@group(0) @binding(1) var<storage, read_write> y: array<u32>;
@group(0) @binding(2) var<storage, read> temperature: array<f32>;

fn tie_key(column: u32) -> u32 { return select(column, ~column, LAST); }

// A draw belongs to an element, so that it does not depend on how a plan cuts the row.
fn gumbel(column: u32) -> f32 {
    let uniform = random_quad(vec3u(column / 4u, params.first_row + row, 0u))[column % 4u];
    // The built-in logarithm has only an absolute error bound near 1.
    let gap = 1.0 - uniform;
    return -log(select(-log(uniform), gap + 0.5 * gap * gap, gap < 0.004));
}

// Neither factor is above 1, so nothing overflows, and a masked logit stays what it is.
fn with_noise(logit: f32, heat: f32, column: u32) -> f32 {
    if !is_finite(logit) { return logit; }
    return logit / max(heat, 1.0) + min(heat, 1.0) * gumbel(column);
}

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    start_row(join_lane_group(id));
    var heat = 0.0;
    if SAMPLES && given(params.temperature_at) && given(params.counter_at) {
        heat = max(temperature[params.temperature_at], 0.0);
    }
    var best = vec2u();
    for (var i = 0u; i < QUADS; i++) {
        let quad = columns(i);
        let values = load_x(row_start(), quad);
        for (var part = 0u; part < 4u; part++) {
            var value = values[part];
            if SAMPLES { value = with_noise(value, heat, quad.at[part]); }
            if quad.present[part] { best = combine(FIRST_LARGEST, best, vec2u(sort_key(bitcast<u32>(value) ^ (u32(SMALLEST) * SIGN)), tie_key(quad.at[part]))); }
        }
    }
    best = row_reduce(0u, FIRST_LARGEST, vec2u(), best);
    if has_reduced(REDUCTIONS) && leads_row() { y[params.y_at + row] = tie_key(best.y); }
}
