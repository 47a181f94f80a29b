// Does one thing for a number of turns, so that the host can time it.

const ARITHMETIC = 0u;
const LOAD = 1u;
const READING = 2u;
const BARRIER = 3u;
const TRIP = 4u;

// Of each thread in a turn.
const MULTIPLY_ADDS = 128u;
const VECTORS_READ = 4u;
// In `zeros`: more than a core's own cache holds, and less than the one that all share.
const VECTORS = 65536u;

override KIND: u32;
override THREADS: u32;

struct Params { turns: u32 }
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read> zeros: array<vec4u>;
// The messages so far, and whether anything went amiss.
@group(0) @binding(1) var<storage, read_write> counts: array<atomic<u32>>;

var<workgroup> exchanged: array<u32, 512>;

// These four give zero, which no compiler can know.

fn multiply(thread: u32) -> u32 {
    let factor = vec4f(f32(zeros[0].x));
    var sums: array<vec4f, 4>;
    for (var i = 0u; i < 4u; i++) { sums[i] = vec4f(vec4u(0u, 1u, 2u, 3u) + 4u * i + thread); }
    for (var turn = 0u; turn < params.turns; turn++) {
        for (var i = 0u; i < MULTIPLY_ADDS / 4u; i++) { sums[i % 4u] = fma(sums[i % 4u], factor, sums[i % 4u]); }
    }
    return u32(dot(sums[0] + sums[1] + sums[2] + sums[3], factor));
}

// Each address is in another line of the cache, and waits for the load before it.
fn chase() -> u32 {
    var at = 0u;
    for (var turn = 0u; turn < params.turns; turn++) { at = (at + 8u * 1031u + zeros[at].x) % VECTORS; }
    return at % 8u;
}

fn read_all(group: u32, thread: u32) -> u32 {
    var all = vec4u();
    for (var turn = 0u; turn < params.turns; turn++) {
        for (var i = 0u; i < VECTORS_READ; i++) {
            all |= zeros[(((turn + group) * VECTORS_READ + i) * THREADS + thread) % VECTORS];
        }
    }
    return all.x | all.y | all.z | all.w;
}

fn exchange(thread: u32) -> u32 {
    var value = zeros[thread].x;
    for (var turn = 0u; turn < params.turns; turn++) {
        exchanged[turn % 2u * 256u + thread] = value;
        workgroupBarrier();
        value = exchanged[turn % 2u * 256u + THREADS - 1u - thread];
    }
    return value;
}

// Two groups count in turn. They give 1 once they have looked far more often than that should take.
fn pass_messages(group: u32) -> u32 {
    var sent = 0u;
    for (var look = 0u; sent < params.turns; look++) {
        if look > 4096u + 64u * params.turns { return 1u; }
        if atomicOr(&counts[0], 0u) == 2u * sent + group {
            atomicAdd(&counts[0], 1u);
            sent++;
        }
    }
    return 0u;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    var amiss = 0u;
    switch KIND {
        case ARITHMETIC: { amiss = multiply(thread); }
        case LOAD: { amiss = chase(); }
        case READING: { amiss = read_all(group.x, thread); }
        case BARRIER: { amiss = exchange(thread); }
        default: { amiss = pass_messages(group.x); }
    }
    if amiss != 0u { atomicOr(&counts[1], 1u); }
}
