// y[i] = x[ids[i] * stride] + bias, where the tensors lie.

#import views/extent
#import vkseq/fault name=fault slot=4

struct Params { x_at: u32, ids_at: u32, bias_at: u32, y_at: u32, in: u32, stride: i32 }

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read> ids: array<u32>;
@group(0) @binding(2) var<storage, read> bias: array<f32>;
@group(0) @binding(3) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let i = flat_thread(id);
    if i >= params.count { return; }
    let wanted = ids[params.ids_at + i];
    var value = 0.0;
    if wanted < params.in { value = x[params.x_at + wanted * u32(params.stride)]; } else { note_fault(i, vec2u(wanted, 0u)); }
    if given(params.bias_at) { value += bias[params.bias_at]; }
    y[params.y_at + i] = value;
}
