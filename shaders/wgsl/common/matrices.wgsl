// Square cooperative matrices: f16 operands and f32 sums. lavapipe has only the small ones.

#if small_matrices
const SIDE = 8u;
alias Left = coop_mat8x8<f16, A>;
alias Right = coop_mat8x8<f16, B>;
alias Sums = coop_mat8x8<f32, C>;
#else
const SIDE = 16u;
alias Left = coop_mat16x16<f16, A>;
alias Right = coop_mat16x16<f16, B>;
alias Sums = coop_mat16x16<f32, C>;
#endif

// Operands move in vectors of 16 bytes.
const PER_VECTOR = 8u;
const SIDE_VECTORS = SIDE / PER_VECTOR;

override LANES: u32;

// The rounding of `pack2x16float` is up to the driver.
fn packed_halves(values: vec4f) -> vec2u {
    let rounded = vec4f(vec4<f16>(values));
    return vec2u(pack2x16float(rounded.xy), pack2x16float(rounded.zw));
}

struct TileInvocation {
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
}
