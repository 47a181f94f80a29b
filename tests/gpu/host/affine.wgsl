// The test application's own kernel, on two ranges of one buffer.

struct Arena { values: array<f32> }
struct Params { source: u32, destination: u32, scale: f32, shift: f32 }

@group(0) @binding(0) var<storage, read_write> arena: Arena;
var<immediate> params: Params;

@compute @workgroup_size(1)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    let value = arena.values[params.source + id.x];
    arena.values[params.destination + id.x] = params.scale * value + params.shift;
}
