// A contraction whose k is only a window, with a the filters and n the places: a depthwise convolution.
// A thread takes four neighbouring places along x, and reads each line of their windows once.

#if halves
enable f16;
#endif

#import conv/contraction halves=halves

const THREADS = 256u;

// Whether neighbouring threads take neighbouring groups, and not neighbours along x.
override GROUPS_FIRST: bool;
// Whether the lines of b, and those of c, are aligned quads of f32.
override B_IS_WIDE: bool;
override C_IS_WIDE: bool;
// The quads of b that the four windows touch, and how far into the first they start.
override LINE_QUADS: u32;
override LEAD: u32;

override LINE_ELEMENTS = 4u * LINE_QUADS;
override TAPS = K_RADICES.y;
override TAP_LINES = K_RADICES.x;

@group(0) @binding(1) var<storage, read> b_quads: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> c_quads: array<vec4f>;

var<private> line: array<f32, LINE_ELEMENTS>;

fn moved_along_x(part: Part, stride: i32, by: u32) -> Part {
    return Part(part.offset + by * bitcast<u32>(stride), part.coordinates + vec2u(0u, by), part.exists);
}

// Elements that no window touches are never used, and so not loaded.
fn load_line(place: Part, taps: Part) {
    for (var at = 0u; at < LINE_ELEMENTS; at++) {
        let element = moved_along_x(taps, params.b_strides.w, at - LEAD);
        if !B_IS_WIDE {
            line[at] = load_b(place, element);
        } else if at % 4u == 0u {
            var quad = vec4f();
            if b_has(place, element) { quad = b_quads[(place.offset + element.offset) / 4u]; }
            for (var e = 0u; e < 4u; e++) { line[at + e] = quad[e]; }
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let places = radices_or_places(N_RADICES);
    let groups = params.sizes.w;
    var rest = flat_thread(id);
    if GROUPS_FIRST {
        plane = rest % groups;
        rest /= groups;
    }
    let runs = div_ceil(places.y, 4u);
    let inner = vec2u(rest / runs % places.x, rest % runs * 4u);
    rest = rest / runs / places.x;
    let m = Index(rest % params.sizes.x, vec2u(), true);
    rest /= params.sizes.x;
    if !GROUPS_FIRST {
        plane = rest % groups;
        rest /= groups;
    }
    if rest * places.x * places.y >= params.sizes.y { return; }
    let n = Index(rest, inner, true);

    var sums = vec4f(bias_of(m, false));
    for (var y = 0u; y < TAP_LINES; y++) {
        load_line(b_first(plane, n), b_second(Index(0u, vec2u(y, 0u), true)));
        for (var x = 0u; x < TAPS; x++) {
            let weight = load_a(a_first(plane, m), a_second(Index(0u, vec2u(y, x), true)));
            let at = LEAD + x * B_STEPS.w + vec4u(0u, 1u, 2u, 3u) * B_STEPS.y;
            sums = fma(vec4f(weight), vec4f(line[at.x], line[at.y], line[at.z], line[at.w]), sums);
        }
    }
    let values = activate(sums);
    let row = c_first(plane, m);
    if C_IS_WIDE {
        c_quads[(row.offset + c_second(n).offset) / 4u] = values;
        return;
    }
    for (var e = 0u; e < 4u; e++) { store_c(row, c_second(Index(n.outer, inner + vec2u(0u, e), inner.y + e < places.y)), values[e]); }
}
