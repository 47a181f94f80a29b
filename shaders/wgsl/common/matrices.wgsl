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

struct TileInvocation {
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
}
