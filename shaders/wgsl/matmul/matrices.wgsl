// c = activation(a b + bias) (+ c), with f16 operands on cooperative matrices and f32 sums.
//
// K-tiles pass through shared memory in the order of their own memory, since a matrix can be loaded
// either way. Grid z splits the inner axis.

enable f16;
enable wgpu_cooperative_matrix;

#import vkseq/launch
#import common/activation
#import common/quads_in name=bias slot=2
#import common/quads_out name=c slot=3
#import matmul/matrix_tile
#import matmul/needed
#import matmul/vectors name=a upper=A slot=0 first=0u
#import matmul/vectors name=b upper=B slot=1 first=A_SHARED

override ACCUMULATE: bool;
override C_IS_HALF: bool;
override BIAS_IS_HALF: bool;

// Groups that start together cover this many tiles down before they move across, to share the cache.
const BAND = 16u;

struct Params {
    a_at: u32,
    b_at: u32,
    bias_at: u32,
    c_at: u32,
    // In vectors.
    a_pitch: u32,
    b_pitch: u32,
    m: u32,
    n: u32,
    k: u32,
    k_per_split: u32,
    c_row_stride: u32,
}
var<immediate> params: Params;

@group(0) @binding(2) var<storage, read> bias_halves: array<f16>;
@group(0) @binding(3) var<storage, read_write> c_halves: array<vec4<f16>>;

var<private> split: u32;

fn tile_of(id: TileInvocation) -> vec2u {
    let index = flat_group(id.group, id.groups);
    let first = index / (BAND * id.groups.x) * BAND;
    let height = min(BAND, id.groups.y - first);
    let in_band = index % (BAND * id.groups.x);
    return vec2u(first + in_band % height, in_band / height);
}

struct Columns {
    quad: Quad,
    bias: vec4f,
    // In the first row. A result in f16 is never split.
    in_halves: u32,
}

fn bias_of(quad: Quad) -> vec4f {
    if !BIAS_IS_HALF { return load_bias(0u, quad); }
    var values = vec4f();
    for (var i = 0u; i < 4u; i++) {
        if quad.present[i] { values[i] = f32(bias_halves[params.bias_at + quad.at[i]]); }
    }
    return values;
}

fn columns_from(first: u32) -> Columns {
    let quad = neighbours(first / 4u, params.n);
    return Columns(quad, bias_of(only_if(quad, given(params.bias_at) && split == 0u)), (params.c_at + first) / 4u);
}

fn bias_in(row: u32, columns: Columns) -> vec4f { return columns.bias; }

fn store(row: u32, columns: Columns, product: vec4f) {
    let origin = (split * params.m + row) * params.c_row_stride;
    let quad = only_if(columns.quad, row < params.m);
    var values = product;
    if ACCUMULATE { values += load_c(origin, quad); }
    if !C_IS_HALF {
        store_c(origin, quad, values);
    } else if quad.present.x {
        c_halves[columns.in_halves + row * (params.c_row_stride / 4u)] = vec4<f16>(values);
    }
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
    compute_tile(id, corner, split * params.k_per_split, min((split + 1u) * params.k_per_split, params.k));
}
