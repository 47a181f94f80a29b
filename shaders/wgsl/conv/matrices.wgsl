// A contraction on the tiles of the f16 product.

enable f16;
enable wgpu_cooperative_matrix;

#import matmul/matrix_tile
#import conv/contraction halves=true
#import conv/vectors name=a upper=A slot=0
#import conv/vectors name=b upper=B slot=1

// Whether four neighbours along n are an aligned quad of f16.
override C_IS_WIDE: bool;

@group(0) @binding(3) var<storage, read_write> c_half_quads: array<vec4<f16>>;

struct Columns {
    parts: array<Part, 4>,
    bias: vec4f,
}

fn columns_from(first: u32) -> Columns {
    var columns: Columns;
    for (var e = 0u; e < 4u; e++) {
        columns.parts[e] = c_second(n_index(first + e));
        columns.bias[e] = bias_of(n_index(first + e), true);
    }
    return columns;
}

fn bias_in(m: u32, columns: Columns) -> vec4f { return columns.bias + bias_of(m_index(m), false); }

fn store(m: u32, columns: Columns, values: vec4f) {
    let row = c_first(plane, m_index(m));
    if C_IS_WIDE {
        if c_has(row, columns.parts[0]) { c_half_quads[(row.offset + columns.parts[0].offset) / 4u] = vec4<f16>(values); }
    } else {
        for (var e = 0u; e < 4u; e++) { store_c(row, columns.parts[e], values[e]); }
    }
}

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
