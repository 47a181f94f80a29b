// Reduces the middle axis of [outer, length, inner] in chunks, in a fixed order, to dense [outer, chunks, inner].
//
// SPLITS threads share one total. ADJACENT neighbouring threads take neighbouring columns, so that
// reads run along memory whether `inner` is long or short. A total is four floats, or one 64-bit integer.

#import common/elementary
#import common/elements_in name=x slot=0
#import vkseq/launch

const THREADS = 256u;
const IN_FLIGHT = 8u;

const SUM = 0u;
const PRODUCT = 1u;
const MAXIMUM = 2u;
const MINIMUM = 3u;

override KIND: u32;
override X_TYPE: u32;
override SPLITS: u32;
override ADJACENT: u32;
override ACCUMULATE: bool;
// Whether four neighbouring elements are read at once. They are a column, or with FOLDS a row. Sizes count those.
override WIDE: bool;
override FOLDS: bool;

struct Params {
    // In elements: of `outer`, of a row and of a column.
    strides: vec3i,
    // Of a total of floats.
    factor: f32,
    // The total of nothing.
    neutral: vec2u,
    y_at: u32,
    length: u32,
    inner: u32,
    chunk: u32,
    totals: u32,
}

@group(0) @binding(1) var<storage, read_write> y: array<u32>;
@group(0) @binding(1) var<storage, read_write> y_pairs: array<vec2u>;
@group(0) @binding(1) var<storage, read_write> y_quads: array<vec4u>;

var<workgroup> partial: array<vec4u, THREADS>;

fn join_floats(a: vec4f, b: vec4f) -> vec4f {
    switch KIND {
        case SUM: { return a + b; }
        case PRODUCT: { return a * b; }
        default: { return unless_nan(a, unless_nan(b, select(min(a, b), max(a, b), KIND == MAXIMUM))); }
    }
}

fn join(a: vec4u, b: vec4u) -> vec4u {
    if is_float(X_TYPE) { return bitcast<vec4u>(join_floats(bitcast<vec4f>(a), bitcast<vec4f>(b))); }
    switch KIND {
        case SUM: { return long_add(a.xy, b.xy).xyxy; }
        case PRODUCT: { return long_multiply(a.xy, b.xy).xyxy; }
        default: { return select(a, b, long_less(a.xy, b.xy) == (KIND == MAXIMUM)); }
    }
}

fn load_bits(offset: u32) -> vec4u {
    if WIDE { return load_quad_x(X_TYPE, offset); }
    return load_x(X_TYPE, offset).xyxy;
}

fn decode(bits: vec4u) -> vec4u {
    if is_float(X_TYPE) { return bitcast<vec4u>(as_floats(X_TYPE, bits)); }
    return as_integer(X_TYPE, bits.xy).xyxy;
}

fn finished(total: vec4u, before: vec4u) -> vec4u {
    var result = total;
    if is_float(X_TYPE) && KIND == SUM { result = bitcast<vec4u>(bitcast<vec4f>(total) * params.factor); }
    if ACCUMULATE { result = join(before, result); }
    return result;
}

fn store(column: u32, total: vec4u) {
    let at = params.y_at + column;
    if !is_float(X_TYPE) {
        y_pairs[at] = finished(total, y_pairs[at].xyxy).xy;
    } else if WIDE && !FOLDS {
        y_quads[params.y_at / 4u + column] = finished(total, y_quads[params.y_at / 4u + column]);
    } else {
        let pairs = join(total, total.zwxy);
        y[at] = finished(select(total, join(pairs, pairs.yxwz), FOLDS), vec4u(y[at])).x;
    }
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let split = id.thread / ADJACENT % SPLITS;
    let in_group = id.thread / (ADJACENT * SPLITS) * ADJACENT + id.thread % ADJACENT;
    let index = flat_group(id.group, id.groups) * (THREADS / SPLITS) + in_group;
    let chunks = max(div_ceil(params.length, params.chunk), 1u);
    let first = index / params.inner % chunks * params.chunk;
    let end = select(0u, min(first + params.chunk, params.length), index < params.totals);
    let strides = bitcast<vec3u>(params.strides);
    let origin = index / params.inner / chunks * strides.x + index % params.inner * strides.z;

    var total = params.neutral.xyxy;
    for (var row = first + split; row < end; row += SPLITS * IN_FLIGHT) {
        // Nothing is decoded until all loads are under way.
        var bits: array<vec4u, IN_FLIGHT>;
        for (var i = 0u; i < IN_FLIGHT; i++) {
            bits[i] = vec4u();
            if row + i * SPLITS < end { bits[i] = load_bits(origin + (row + i * SPLITS) * strides.y); }
        }
        for (var i = 0u; i < IN_FLIGHT; i++) { total = join(total, select(params.neutral.xyxy, decode(bits[i]), row + i * SPLITS < end)); }
    }
    for (var level = 0u; level < 8u; level++) {
        if (1u << level) < SPLITS {
            partial[id.thread] = total;
            workgroupBarrier();
            total = join(total, partial[id.thread ^ (ADJACENT << level)]);
            workgroupBarrier();
        }
    }
    if split == 0u && index < params.totals { store(index, total); }
}
