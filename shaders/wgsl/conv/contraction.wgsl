// An implicit GEMM: c[m, n] = activation(sum over k of a[m, k] b[n, k] + bias) (+ c), for each of many groups, where the
// three matrices are windows into tensors. That is a convolution, either of its gradients, or a batch of products.
//
// An index has three digits: an outer one, then y and x. A tensor has an axis for the outer digit of each
// of its two indices, and a y and an x axis, along which both indices move it by steps of their own. What
// falls outside those two reads as zero, and is not written.

#arguments
#import common/curves
#import vkseq/launch
#import conv/view name=a upper=A
#import conv/view name=b upper=B
#import conv/view name=c upper=C
#import conv/input name=a upper=A slot=0 halves=$halves
#import conv/input name=b upper=B slot=1 halves=$halves

// Of the digits y and x of each index. Zeros stand for `params.places`, which change with the input's size.
override M_RADICES: vec2u;
override N_RADICES: vec2u;
override K_RADICES: vec2u;
// Whether the bias goes with the outer digit of n, or with that of m.
override BIAS_ON_N: bool;
override ACTIVATION: u32;
override ALPHA: f32;
override BETA: f32;
override ACCUMULATE: bool;
override C_IS_HALF: bool;

struct Params {
    // m, n, k and the groups.
    sizes: vec4u,
    places: vec2u,
    k_per_split: u32,
    bias_at: u32,
}
var<immediate> params: Params;

@group(0) @binding(2) var<storage, read> bias: array<f32>; // [group][outer digit]
@group(0) @binding(3) var<storage, read_write> c: array<f32>;
#if $halves
@group(0) @binding(3) var<storage, read_write> c_halves: array<f16>;
#endif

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

fn radices_or_places(radices: vec2u) -> vec2u { return select(radices, params.places, radices == vec2u()); }

fn digits_of(index: u32, end: u32, known: vec2u) -> Index {
    let radices = radices_or_places(known);
    return Index(index / radices.y / radices.x, vec2u(index / radices.y % radices.x, index % radices.y), end == ABSENT || index < end);
}

fn m_index(m: u32) -> Index { return digits_of(m, params.sizes.x, M_RADICES); }

fn n_index(n: u32) -> Index { return digits_of(n, params.sizes.y, N_RADICES); }

fn k_index(k: u32, k_end: u32) -> Index { return digits_of(k, k_end, K_RADICES); }

fn own_group() -> u32 { return plane % params.sizes.w; }

// This split's share of k.
fn own_depths() -> vec2u {
    let start = plane / params.sizes.w * params.k_per_split;
    return vec2u(start, min(start + params.k_per_split, params.sizes.z));
}

fn plane_count() -> u32 { return params.sizes.w * max(div_ceil(params.sizes.z, params.k_per_split), 1u); }

// A row past the last reads as the last, which saves a test. Its sums are never stored.
fn a_row(m: u32) -> Part { return a_first(own_group(), digits_of(min(m, params.sizes.x - 1u), ABSENT, M_RADICES)); }

fn b_row(n: u32) -> Part { return b_first(own_group(), digits_of(min(n, params.sizes.y - 1u), ABSENT, N_RADICES)); }

// The corner of a workgroup's tile of this size. Sets the plane, which may be past the last.
fn find_tile(group: u32, size: vec2u) -> vec2u {
    let tiles = vec2u(div_ceil(params.sizes.x, size.x), div_ceil(params.sizes.y, size.y));
    plane = group / (tiles.x * tiles.y);
    return size * vec2u(group % tiles.x, group / tiles.x % tiles.y);
}

// Zero for the index that the bias does not go with.
fn bias_of(index: Index, is_n: bool) -> f32 {
    if is_n != BIAS_ON_N || !given(params.bias_at) || !index.exists || plane >= params.sizes.w { return 0.0; }
    let radices = radices_or_places(select(M_RADICES, N_RADICES, is_n));
    return bias[params.bias_at + plane * (params.sizes[u32(is_n)] / (radices.x * radices.y)) + index.outer];
}

fn activate(sums: vec4f) -> vec4f { return curve_at(Curve(ACTIVATION, ALPHA, BETA), sums); }

fn store_c(row: Part, column: Part, value: f32) {
    if !c_has(row, column) { return; }
    let at = row.offset + column.offset;
#if $halves
    if C_IS_HALF {
        c_halves[at] = f16(value);
        return;
    }
#endif
    if ACCUMULATE { c[at] += value; } else { c[at] = value; }
}
