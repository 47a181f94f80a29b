// A lone step, whose time is that of moving the state. So neighbouring threads take neighbouring columns, each a quad of them for a
// quad of keys. All sums over the keys are of the state before, which lets one exchange serve: y = D' q + (q . k) written + (q . b) S' a.

#aliased
#import matrix_state/ends
#import matrix_state/inputs
#import matrix_state/length_fault

// What the rule reads, what q does, and q's products with k and b.
const SUMS = 3u;

// The quads of columns in a workgroup.
override ACROSS: u32;

override KEY_QUADS = KEY_WIDTH / 4u;
override THREADS = KEY_QUADS * ACROSS;
override TERMS = SUMS * THREADS;
override TOTALS = 4u * SUMS * ACROSS;

@group(0) @binding(11) var<storage, read> first_quads: array<vec4f>;
@group(0) @binding(12) var<storage, read_write> last_quads: array<vec4f>;

var<workgroup> terms: array<vec4f, TERMS>;
var<workgroup> totals: array<f32, TOTALS>;

fn total_of(sum: u32, across: u32) -> vec4f {
    let at = 4u * (sum * ACROSS + across);
    return vec4f(totals[at], totals[at + 1u], totals[at + 2u], totals[at + 3u]);
}

fn times_rows(rows: mat4x4f, factors: vec4f) -> mat4x4f { return mat4x4f(rows[0] * factors.x, rows[1] * factors.y, rows[2] * factors.z, rows[3] * factors.w); }

fn outer(keys: vec4f, values: vec4f) -> mat4x4f { return times_rows(mat4x4f(values, values, values, values), keys); }

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let group = flat_group(id.group, id.groups);
    let number = group / div_ceil(VALUE_WIDTH, 4u * ACROSS);
    if number >= params.rows * params.heads { return; }
    let across = id.thread % ACROSS;
    let key = id.thread / ACROSS * 4u;
    let column = 4u * (group % div_ceil(VALUE_WIDTH, 4u * ACROSS) * ACROSS + across);
    let start = (number * KEY_WIDTH + key) * VALUE_WIDTH + min(column, VALUE_WIDTH - 4u);
    var before = mat4x4f();
    for (var i = 0u; i < 4u; i++) {
        if given(params.first_at) { before[i] = first_quads[(params.first_at + start) / 4u + i * (VALUE_WIDTH / 4u)]; }
    }

    let plane = plane_of(number);
    let place = place_of(plane, 0u);
    let q_bits = fetch_quad_of_q(start_of_q(plane, 0u) + key);
    let k_bits = fetch_quad_of_k(start_of_k(plane, 0u) + key);
    let v_bits = fetch_quad_of_x(start_of_x(plane, 0u) + min(column, VALUE_WIDTH - 4u));
    var decay_bits = vec4u();
    var beta_bits = 0u;
    var a_bits = vec4u();
    var b_bits = vec4u();
    if decays(FOR_EACH_HEAD) { decay_bits.x = word_of_decay(place); }
    if decays(FOR_EACH_KEY) { decay_bits = fetch_quad_of_decay(start_of_keys(plane, 0u) + key); }
    if is_delta() { beta_bits = word_of_beta(place); }
    if is_low_rank() {
        a_bits = fetch_quad_of_a(start_of_keys(plane, 0u) + key);
        b_bits = fetch_quad_of_b(start_of_keys(plane, 0u) + key);
    }
    let is_live = live_steps(plane.row) > 0u;
    var state = before;
    if starts_anew(plane, 0u) { state = mat4x4f(); }

    let q = widen_quad_of_q(q_bits);
    let k = widen_quad_of_k(k_bits);
    let b = widen_quad_of_b(b_bits);
    let decayed = times_rows(state, exp_or_nan(select(vec4f(widen_decay(decay_bits.x, place)), widen_quad_of_decay(decay_bits), DECAY_KIND == FOR_EACH_KEY)));
    let own = key / 4u * SUMS * ACROSS + across;
    terms[own] = select(decayed * k, state * widen_quad_of_a(a_bits), RULE == LOW_RANK);
    terms[own + ACROSS] = decayed * q;
    terms[own + 2u * ACROSS] = vec4f(dot(q, k), dot(q, b), 0.0, 0.0);
    workgroupBarrier();
    for (var i = 0u; i < (TOTALS + THREADS - 1u) / THREADS; i++) {
        let at = i * THREADS + id.thread;
        if at >= TOTALS { continue; }
        var total = 0.0;
        for (var quad = 0u; quad < KEY_QUADS; quad++) { total += terms[quad * SUMS * ACROSS + at / 4u][at % 4u]; }
        totals[at] = total;
    }
    workgroupBarrier();

    let read = total_of(0u, across);
    let written = select(widen_quad_of_x(v_bits), widen_beta(beta_bits, place) * (widen_quad_of_x(v_bits) - read), RULE == DELTA);
    var after = decayed + outer(k, written);
    var output = total_of(1u, across) + total_of(2u, across).x * written;
    if RULE == LOW_RANK {
        after += outer(b, read);
        output += total_of(2u, across).y * read;
    }
    for (var i = 0u; i < 4u; i++) {
        if given(params.last_at) && column < VALUE_WIDTH { last_quads[(params.last_at + start) / 4u + i * (VALUE_WIDTH / 4u)] = select(before[i], after[i], is_live); }
    }
    if key > 0u { return; }
    store_y_pair(place, column, select(vec2f(), output.xy, is_live));
    store_y_pair(place, column + 2u, select(vec2f(), output.zw, is_live));
    if id.thread == 0u { check_length(plane.row); }
}
