// Dynamic loss scaling: halves the scale after an overflow, and doubles it after a run without one.

#import common/float

struct Params {
    norm_at: u32,
    loss_scale_at: u32,
    good_steps_at: u32,
    growth_interval: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read> norm: array<f32>;
@group(0) @binding(1) var<storage, read_write> loss_scale: array<f32>;
@group(0) @binding(2) var<storage, read_write> good_steps: array<u32>;

@compute @workgroup_size(1)
fn main() {
    let finite = is_finite(norm[params.norm_at]);
    let good = select(0u, good_steps[params.good_steps_at] + 1u, finite);
    let factor = select(0.5, select(1.0, 2.0, good >= params.growth_interval), finite);
    loss_scale[params.loss_scale_at] = clamp(loss_scale[params.loss_scale_at] * factor, 0x1p-14f, 0x1p30f);
    good_steps[params.good_steps_at] = good % params.growth_interval;
}
