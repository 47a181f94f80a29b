// As it would be written for WebGPU: from index 0, with an entry point of any name.

override GAIN: f32;
override SHIFT: i32;

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;

var<workgroup> never_written: array<f32, 4>;

@compute @workgroup_size(4)
fn add_scaled(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&y) { y[id.x] += GAIN * x[id.x] + f32(SHIFT) + never_written[id.x % 4u]; }
}
