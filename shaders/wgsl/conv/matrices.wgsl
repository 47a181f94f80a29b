// A contraction on the tiles of the f16 product.

enable f16;
enable wgpu_cooperative_matrix;

#import matmul/matrix_tile
#import conv/contraction halves=true
#import elementwise/epilogue halves=true
#import conv/vectors name=a upper=A slot=0
#import conv/vectors name=b upper=B slot=1

fn places_in_tile(corner: vec2u, row: u32, quad: u32) -> Places { return places_in_row(corner.x + row, corner.y + 4u * quad + IN_QUAD); }

fn fetch(thread: u32, corner: vec2u, k: u32, k_end: u32) {
    fetch_a(thread, k, k_end);
    fetch_b(thread, k, k_end);
}

@compute @workgroup_size(THREADS)
fn main(id: TileInvocation) {
    let corner = find_tile(flat_group(id.group, id.groups), vec2u(A_EXTENT, B_EXTENT));
    if plane >= plane_count() { return; }
    find_rows_of_a(own_thread(id), corner.x);
    find_rows_of_b(own_thread(id), corner.y);
    compute_tile(id, corner, own_depths().x, own_depths().y);
}
