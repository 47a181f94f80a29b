// A contraction whose k is only a window, with a the filters and n the places: a depthwise convolution.
// A thread takes four neighbouring places along x, and reads each line of their windows once.

#if halves
enable f16;
#endif

#import windows/contraction halves=halves

const THREADS = 256u;

// Whether neighbouring threads take neighbouring groups, and not neighbours along x.
override GROUPS_FIRST: bool;
// Whether b and c are f32 whose memory runs along x. They are then moved in aligned quads, wherever their lines start.
override B_IS_WIDE: bool;
override C_IS_WIDE: bool;
// The elements of b under the four windows.
override LINE_LENGTH: u32;

override LINE_QUADS = (LINE_LENGTH + select(3u, 6u, B_IS_WIDE)) / 4u;
override LINE_ELEMENTS = 4u * LINE_QUADS + 2u;
override TAPS = K_RADICES.y;
override TAP_LINES = K_RADICES.x;

@group(0) @binding(1) var<storage, read> b_quads: array<vec4f>;
@group(0) @binding(3) var<storage, read_write> c_quads: array<vec4f>;

var<private> line: array<f32, LINE_ELEMENTS>;

fn moved_along_x(part: Part, stride: i32, by: u32) -> Part {
    return Part(part.offset + by * bitcast<u32>(stride), part.coordinates + vec2u(0u, by), part.exists);
}

fn load_line(place: Part, taps: Part) {
    let lead = select(0u, (place.offset + taps.offset) % 4u, B_IS_WIDE);
    for (var quad = 0u; quad < LINE_QUADS; quad++) {
        let first = moved_along_x(taps, params.b_strides.w, 4u * quad - lead);
        var values = vec4f();
        if B_IS_WIDE && b_has(place, first) && b_has(place, moved_along_x(first, 1, 3u)) {
            values = b_quads[(place.offset + first.offset) / 4u];
        } else {
            for (var e = 0u; e < 4u; e++) { values[e] = load_b(place, moved_along_x(first, params.b_strides.w, e)); }
        }
        for (var e = 0u; e < 4u; e++) { line[4u * quad + e] = values[e]; }
    }
    // Registers cannot be indexed, so the lead is shifted out a bit at a time.
    for (var at = 0u; at < 4u * LINE_QUADS; at++) { line[at] = select(line[at], line[at + 2u], lead >= 2u); }
    for (var at = 0u; at < LINE_LENGTH; at++) { line[at] = select(line[at], line[at + 1u], lead % 2u == 1u); }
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
    let runs = div_ceil(places.y + select(0u, 3u, C_IS_WIDE), 4u);
    var inner = vec2u(rest / runs % places.x, rest % runs * 4u);
    rest = rest / runs / places.x;
    let m = Index(rest % params.sizes.x, vec2u(), true);
    rest /= params.sizes.x;
    if !GROUPS_FIRST {
        plane = rest % groups;
        rest /= groups;
    }
    if rest * places.x * places.y >= params.sizes.y { return; }
    let row = c_first(plane, m);
    if C_IS_WIDE { inner.y -= (row.offset + c_second(Index(rest, inner, true)).offset) % 4u; }
    let n = Index(rest, inner, true);

    var sums = vec4f(bias_of(m, false));
    for (var y = 0u; y < TAP_LINES; y++) {
        load_line(b_first(plane, n), b_second(Index(0u, vec2u(y, 0u), true)));
        for (var x = 0u; x < TAPS; x++) {
            let weight = load_a(a_first(plane, m), a_second(Index(0u, vec2u(y, x), true)));
            let at = x * B_STEPS.w + vec4u(0u, 1u, 2u, 3u) * B_STEPS.y;
            sums = fma(vec4f(weight), vec4f(line[at.x], line[at.y], line[at.z], line[at.w]), sums);
        }
    }
    let values = activate(sums);
    var columns: array<Part, 4>;
    for (var e = 0u; e < 4u; e++) { columns[e] = c_second(Index(n.outer, inner + vec2u(0u, e), inner.y + e < places.y)); }
    if C_IS_WIDE && c_has(row, columns[0]) && c_has(row, columns[3]) {
        c_quads[(row.offset + columns[0].offset) / 4u] = values;
    } else {
        for (var e = 0u; e < 4u; e++) { store_c(row, columns[e], values[e]); }
    }
}
