// Notes that a gradient has been written.

struct Params { mark_at: u32 }
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> mark: array<u32>;

@compute @workgroup_size(1)
fn main() { mark[params.mark_at] = 1u; }
