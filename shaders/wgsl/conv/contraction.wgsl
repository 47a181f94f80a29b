// An implicit GEMM: c[m, n] = sum over k of a[m, k] b[n, k], for each of many groups, where the
// three matrices are windows into tensors. That is a convolution, either of its gradients, or a batch of products.
//
// An index has three digits: an outer one, then y and x. A tensor has an axis for the outer digit of each
// of its two indices, and a y and an x axis, along which both indices move it by steps of their own. What
// falls outside those two reads as zero, and is not written. The epilogue has the tensors of c.

#arguments
#import vkseq/launch
#import conv/view name=a upper=A
#import conv/view name=b upper=B
#import conv/input name=a upper=A slot=0 halves=$halves
#import conv/input name=b upper=B slot=1 halves=$halves

// Of the digits y and x of each index. Zeros stand for `params.places`, which change with the input's size.
// The third is that of the outer digit if this runs fastest, as channels that come last in memory do, and else 0.
override M_RADICES: vec3u;
override N_RADICES: vec3u;
override K_RADICES: vec3u;
// As `conv/view.wgsl` has them.
override C_STEPS: vec4u;
override C_START: vec2u;
override C_OVERHANGS: vec2u;

struct Params {
    // m, n, k and the groups.
    sizes: vec4u,
    places: vec2u,
    c_extents: vec2u,
    k_per_split: u32,
}
var<immediate> params: Params;

// The group and the split of k, as `split * groups + group`. Each split has groups of its own in `c`.
var<private> plane: u32;

struct Index {
    outer: u32,
    inner: vec2u,
    exists: bool,
}

// What one index adds to the place of an element.
struct Part {
    offset: u32,
    coordinates: vec2u,
    exists: bool,
}

fn radices_or_places(radices: vec3u) -> vec2u { return select(radices.xy, params.places, radices.xy == vec2u()); }

fn index_of(number: u32, exists: bool, known: vec3u) -> Index {
    let radices = radices_or_places(known);
    let rest = number / max(known.z, 1u);
    let outer = select(number - rest * known.z, rest / radices.y / radices.x, known.z == 0u);
    return Index(outer, vec2u(rest / radices.y % radices.x, rest % radices.y), exists);
}

// One past the last has the digits of the last.
fn m_index(m: u32) -> Index { return index_of(min(m, params.sizes.x - 1u), m < params.sizes.x, M_RADICES); }

fn n_index(n: u32) -> Index { return index_of(min(n, params.sizes.y - 1u), n < params.sizes.y, N_RADICES); }

fn k_index(k: u32, k_end: u32) -> Index { return index_of(k, k < k_end, K_RADICES); }

fn own_group() -> u32 { return plane % params.sizes.w; }

// This split's share of k.
fn own_depths() -> vec2u {
    let start = plane / params.sizes.w * params.k_per_split;
    return vec2u(start, min(start + params.k_per_split, params.sizes.z));
}

fn plane_count() -> u32 { return params.sizes.w * max(div_ceil(params.sizes.z, params.k_per_split), 1u); }

// A row past the last reads as the last, which saves a test. Its sums are never stored.
fn a_row(m: u32) -> Part { return a_first(own_group(), Index(m_index(m).outer, m_index(m).inner, true)); }

fn b_row(n: u32) -> Part { return b_first(own_group(), Index(n_index(n).outer, n_index(n).inner, true)); }

// The corner of a workgroup's tile of this size. Sets the plane, which may be past the last.
fn find_tile(group: u32, size: vec2u) -> vec2u {
    let tiles = vec2u(div_ceil(params.sizes.x, size.x), div_ceil(params.sizes.y, size.y));
    plane = group / (tiles.x * tiles.y);
    return size * vec2u(group % tiles.x, group / tiles.x % tiles.y);
}

fn place_of(m: Index, n: Index) -> Place {
    let coordinates = C_START + m.inner * C_STEPS.xy + n.inner * C_STEPS.zw;
    let is_inside = (coordinates < params.c_extents) | (C_OVERHANGS == vec2u());
    return Place(plane, vec4u(m.outer, n.outer, select(vec2u(), coordinates, is_inside)), m.exists & n.exists & all(is_inside));
}

fn places_in_row(m: u32, n: vec4u) -> Places {
    let row = m_index(m);
    return Places(place_of(row, n_index(n.x)), place_of(row, n_index(n.y)), place_of(row, n_index(n.z)), place_of(row, n_index(n.w)));
}
