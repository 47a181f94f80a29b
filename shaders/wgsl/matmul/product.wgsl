// What the tiled kernels of a plain product share. Grid z splits the inner axis, and is the outer axis of the results.

#arguments
#import matmul/needed

struct Params {
    m: u32,
    n: u32,
    k: u32,
    k_per_split: u32,
}
var<immediate> params: Params;

var<private> split: u32;

fn own_depths() -> vec2u { return vec2u(split * params.k_per_split, min((split + 1u) * params.k_per_split, params.k)); }

fn places_in_tile(corner: vec2u, row: u32, quad: u32) -> Places {
    return places_in_matrix(EPILOGUE, split, vec4u(corner.x + row), corner.y + 4u * quad + IN_QUAD, vec2u(params.m, params.n));
}
