// A contraction whose k is only a window, with a the filters and n the places: a depthwise convolution.
// A thread takes AT_ONCE quads of neighbouring places along x, and reads each line of their windows once.

#if halves
enable f16;
#endif

#import conv/contraction halves=halves
#import elementwise/epilogue halves=halves

const THREADS = 256u;

override AT_ONCE: u32;
// Whether neighbouring threads take neighbouring groups, and not neighbours along x.
override GROUPS_FIRST: bool;
// Whether the lines of b are aligned quads.
override B_IS_WIDE: bool;
// The quads of b that a thread's windows touch, and how far into the first they start.
override LINE_QUADS: u32;
override LEAD: u32;

override LINE_ELEMENTS = 4u * LINE_QUADS;
override TAPS = K_RADICES.y;
override TAP_LINES = K_RADICES.x;

@group(0) @binding(1) var<storage, read> b_quads: array<vec4f>;
@group(0) @binding(1) var<storage, read> b_half_quads: array<vec2u>;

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
            var pairs = vec2u();
            if b_has(place, element) {
                let offset = (place.offset + element.offset) / 4u;
                if B_IS_HALF { pairs = b_half_quads[offset]; } else { quad = b_quads[offset]; }
            }
            // Widening waits for the load, so it stays out of the branch.
            if B_IS_HALF { quad = vec4f(unpack2x16float(pairs.x), unpack2x16float(pairs.y)); }
            for (var e = 0u; e < 4u; e++) { line[at + e] = quad[e]; }
        }
    }
}

fn places_from(m: Index, n: Index, quad: u32) -> Places {
    let length = radices_or_places(N_RADICES).y;
    var found: Places;
    for (var e = 0u; e < 4u; e++) {
        let x = n.inner.y + 4u * quad + e;
        found[e] = place_of(m, Index(n.outer, vec2u(n.inner.x, min(x, length - 1u)), x < length));
    }
    return found;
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
    let runs = div_ceil(places.y, 4u * AT_ONCE);
    let inner = vec2u(rest / runs % places.x, rest % runs * 4u * AT_ONCE);
    rest = rest / runs / places.x;
    let m = Index(rest % params.sizes.x, vec2u(), true);
    rest /= params.sizes.x;
    if !GROUPS_FIRST {
        plane = rest % groups;
        rest /= groups;
    }
    if rest * places.x * places.y >= params.sizes.y { return; }
    let n = Index(rest, inner, true);

    var sums: array<vec4f, AT_ONCE>;
    for (var quad = 0u; quad < AT_ONCE; quad++) {
        prefetch(EPILOGUE, quad, places_from(m, n, quad));
        sums[quad] = vec4f();
    }
    for (var y = 0u; y < TAP_LINES; y++) {
        load_line(b_first(plane, n), b_second(Index(0u, vec2u(y, 0u), true)));
        for (var x = 0u; x < TAPS; x++) {
            let weight = load_a(a_first(plane, m), a_second(Index(0u, vec2u(y, x), true)));
            for (var quad = 0u; quad < AT_ONCE; quad++) {
                let at = LEAD + x * B_STEPS.w + (4u * quad + IN_QUAD) * B_STEPS.y;
                sums[quad] = fma(vec4f(weight), vec4f(line[at.x], line[at.y], line[at.z], line[at.w]), sums[quad]);
            }
        }
    }
    for (var quad = 0u; quad < AT_ONCE; quad++) { finish(EPILOGUE, quad, places_from(m, n, quad), sums[quad]); }
}
