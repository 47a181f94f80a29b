// The product of a few rows of a with b. A lane group takes a column of b, and reads it once.

#if halves
enable f16;
#endif

#import common/operands_in name=a upper=A slot=0
#import common/operands_in name=b upper=B slot=1
#import common/lane_group
#import elementwise/epilogue halves=halves

const AT_ONCE = 1u;

override THREADS: u32;
override ROWS: u32;
// The quads of b that a thread loads before it uses any.
override IN_FLIGHT: u32;
// Whether both operands lie in aligned quads along k.
override WIDE: bool;

override PAIRS = (ROWS + 1u) / 2u;

struct Params {
    // Along m or n, then along k.
    a_strides: vec2i,
    b_strides: vec2i,
    m: u32,
    n: u32,
    k: u32,
}

// Of a quad, for the threads of a lane group side by side.
fn depths(first: u32) -> vec4u {
    return select(first + thread % LANE_GROUP + vec4u(0u, 1u, 2u, 3u) * LANE_GROUP, first + 4u * (thread % LANE_GROUP) + vec4u(0u, 1u, 2u, 3u), WIDE);
}

// Past the end of a line it repeats the last elements.
fn quad_of(is_a: bool, line: u32, k: vec4u) -> vec4f {
    let strides = bitcast<vec2u>(select(params.b_strides, params.a_strides, is_a));
    let inside = min(k, vec4u(params.k - 1u));
    if WIDE && is_a { return quad_of_a(line * strides.x, inside.x / 4u); }
    if WIDE { return quad_of_b(line * strides.x, inside.x / 4u); }
    let at = line * strides.x + inside * strides.y;
    if is_a { return vec4f(element_of_a(at.x), element_of_a(at.y), element_of_a(at.z), element_of_a(at.w)); }
    return vec4f(element_of_b(at.x), element_of_b(at.y), element_of_b(at.z), element_of_b(at.w));
}

// Of the elements that are inside their lines.
fn dot_at(k: vec4u, a: vec4f, b: vec4f) -> f32 {
    if WIDE { return select(0.0, dot(a, b), k.x < params.k); }
    return dot(select(vec4f(), a * b, k < vec4u(params.k)), vec4f(1.0));
}

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    let column = join_lane_group(id);
    // A lane group has a thread for each row.
    let own_row = thread % LANE_GROUP;
    let at = lone_place(places_in_matrix(EPILOGUE, 0u, vec4u(own_row), vec4u(column), vec2u(params.m, params.n))[0]);
    if at[0].exists { prefetch(EPILOGUE, 0u, at); }
    var sums: array<vec2f, PAIRS>;
    for (var pair = 0u; pair < PAIRS; pair++) { sums[pair] = vec2f(); }
    for (var first = 0u; first < params.k; first += 4u * LANE_GROUP * IN_FLIGHT) {
        var weights: array<vec4f, IN_FLIGHT>;
        for (var i = 0u; i < IN_FLIGHT; i++) { weights[i] = quad_of(false, min(column, params.n - 1u), depths(first + 4u * LANE_GROUP * i)); }
        for (var i = 0u; i < IN_FLIGHT; i++) {
            let k = depths(first + 4u * LANE_GROUP * i);
            for (var row = 0u; row < ROWS; row++) { sums[row / 2u][row % 2u] += dot_at(k, quad_of(true, min(row, params.m - 1u), k), weights[i]); }
        }
    }
    var product = 0.0;
    for (var pair = 0u; pair < PAIRS; pair++) {
        let totals = bitcast<vec2f>(lane_group_reduce(SUM, bitcast<vec2u>(sums[pair])));
        if own_row / 2u == pair { product = select(totals.x, totals.y, own_row % 2u == 1u); }
    }
    if at[0].exists { finish(EPILOGUE, 0u, at, vec4f(product)); }
}
