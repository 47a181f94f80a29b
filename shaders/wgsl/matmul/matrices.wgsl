// The product of f16 operands on cooperative matrices, with f32 sums.
//
// K-tiles pass through shared memory in the order of their own memory, since a matrix can be loaded
// either way.

enable f16;
enable wgpu_cooperative_matrix;

#import vkseq/launch
#import elementwise/epilogue halves=true
#import matmul/matrix_tile
#import matmul/product
#import matmul/vectors name=a upper=A slot=0 first=0u
#import matmul/vectors name=b upper=B slot=1 first=A_SHARED

// Groups that start together cover this many tiles down before they move across, to share the cache.
const TILES_DOWN = 16u;

struct Params {
    a_at: u32,
    b_at: u32,
    // In vectors.
    a_pitch: u32,
    b_pitch: u32,
}

fn tile_of(id: TileInvocation) -> vec2u {
    let index = flat_group(id.group, id.groups);
    let first = index / (TILES_DOWN * id.groups.x) * TILES_DOWN;
    let height = min(TILES_DOWN, id.groups.y - first);
    let in_run = index % (TILES_DOWN * id.groups.x);
    return vec2u(first + in_run % height, in_run / height);
}

fn fetch(thread: u32, corner: vec2u, k: u32, k_end: u32) {
    fetch_a(thread, vec2u(corner.x, k), vec2u(params.m, k_end));
    fetch_b(thread, vec2u(corner.y, k), vec2u(params.n, k_end));
}

@compute @workgroup_size(THREADS)
fn main(id: TileInvocation) {
    let corner = tile_of(id) * vec2u(A_EXTENT, B_EXTENT);
    if !is_needed(corner.x) { return; }
    split = id.group.z;
    compute_tile(id, corner, own_depths().x, own_depths().y);
}
