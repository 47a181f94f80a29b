// The discrete Fourier transform of any LENGTH, with a workgroup for each item of a walk over x and y.
//
// It is Stockham's algorithm, with a stage for each factor of the length. A thread sums each of its points
// from `radix` others, so a prime length is one long stage. Twiddles come from exact integer phases.

#import common/elements_in name=x slot=0
#import common/elements_out name=y slot=2
#import common/turns
#import common/views

const VIEWS = 2u;
const MOST_STAGES = 11u;

// The kernel's words. Strides are those of a point, then of its imaginary part.
const X_STRIDES = 0u;
const Y_STRIDES = 2u;
const X_POINTS = 4u;
const Y_POINTS = 5u;

override THREADS: u32;
override LENGTH: u32;
override STAGES: u32;
override RADICES: array<u32, 11>;
override INVERSE: bool;
override X_TYPE: u32;
override Y_TYPE: u32;
override X_IS_COMPLEX: bool;
// If it is not, `x` is the first half of a real signal's spectrum.
override Y_IS_COMPLEX: bool;

override POINTS = (LENGTH + THREADS - 1u) / THREADS;

struct Params { window_at: u32 }

@group(0) @binding(1) var<storage, read> window: array<f32>; // Of x.

var<workgroup> points: array<vec2f, LENGTH>;

fn load_point(index: u32) -> vec2f {
    let is_mirrored = !Y_IS_COMPLEX && 2u * index > LENGTH;
    let stored = select(index, LENGTH - index, is_mirrored);
    if stored >= own_word(VIEWS, X_POINTS) { return vec2f(); }
    let at = offset_in(1u) + stored * own_word(VIEWS, X_STRIDES);
    var point = vec2f(as_float(X_TYPE, load_x(X_TYPE, at)), 0.0);
    if X_IS_COMPLEX { point.y = as_float(X_TYPE, load_x(X_TYPE, at + own_word(VIEWS, X_STRIDES + 1u))); }
    if given(params.window_at) { point *= window[params.window_at + index]; }
    return vec2f(point.x, select(point.y, -point.y, is_mirrored));
}

fn store_point(index: u32, sum: vec2f) {
    let point = select(sum, sum / f32(LENGTH), INVERSE);
    let at = offset_in(0u) + index * own_word(VIEWS, Y_STRIDES);
    store_y(Y_TYPE, at, vec2u(float_bits(Y_TYPE, point.x), 0u));
    if Y_IS_COMPLEX { store_y(Y_TYPE, at + own_word(VIEWS, Y_STRIDES + 1u), vec2u(float_bits(Y_TYPE, point.y), 0u)); }
}

// A point turned by `phase / LENGTH` of a circle, in the direction of the transform.
fn turned(point: vec2f, phase: u32) -> vec2f {
    let quarters = (8u * phase + LENGTH) / (2u * LENGTH);
    let unit = on_circle(quarters, f32(i32(4u * phase) - i32(quarters * LENGTH)) * (TAU / 4.0) / f32(LENGTH));
    return point * unit.x + vec2f(-point.y, point.x) * select(-unit.y, unit.y, INVERSE);
}

// `done` is the product of the radices of the stages before.
fn combined(index: u32, done: u32, radix: u32) -> vec2f {
    let first = index / (done * radix) * done + index % done;
    let step = index % (done * radix) * (LENGTH / (done * radix));
    var sum = points[first];
    for (var term = 1u; term != radix; term++) { sum += turned(points[first + term * (LENGTH / radix)], term * step % LENGTH); }
    return sum;
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    if flat_group(id.group, id.groups) >= params.count { return; }
    walk_to(flat_group(id.group, id.groups));
    var own: array<vec2f, POINTS>;
    for (var i = 0u; i < POINTS; i++) { own[i] = load_point(min(i * THREADS + id.thread, LENGTH - 1u)); }
    var radices = RADICES;
    var done = 1u;
    for (var stage = 0u; stage != STAGES; stage++) {
        workgroupBarrier();
        for (var i = 0u; i < POINTS; i++) {
            if i * THREADS + id.thread < LENGTH { points[i * THREADS + id.thread] = own[i]; }
        }
        workgroupBarrier();
        for (var i = 0u; i < POINTS; i++) { own[i] = combined(min(i * THREADS + id.thread, LENGTH - 1u), done, radices[stage]); }
        done *= radices[stage];
    }
    for (var i = 0u; i < POINTS; i++) {
        if i * THREADS + id.thread < own_word(VIEWS, Y_POINTS) { store_point(i * THREADS + id.thread, own[i]); }
    }
}
