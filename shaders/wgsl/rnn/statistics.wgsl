// The stage whose sums are statistics of a whole row, as a norm takes them.
//
// Each unit sends two terms, a and b. Its sums are then the mean of a, as an estimate and what that missed, the variance of
// a, and the mean of b. The estimate is the median of three units, so one pass loses few digits however far the row is from zero.
//
// The kernel has `term_word`, `waits_on`, and shared memory for the total of each run of threads.

// Those that share a row: a power of two.
override ROW_THREADS: u32;
#if $shuffles
#import common/butterfly type=vec3f
override RUN = min(ROW_THREADS, LANES);
#else
const RUN = 1u;
#endif
override ROW_RUNS = ROW_THREADS / RUN;
override TERMS_AT_ONCE = max(min((MOST_TERMS + ROW_THREADS - 1u) / ROW_THREADS, 8u), 1u);

const UNWRITTEN = 0xffffffffu;

var<private> term_words: array<vec2u, TERMS_AT_ONCE>;

// A NaN loses its sign, so that no value can be taken for the sentinel.
fn message_bits(value: f32) -> u32 { return bitcast<u32>(value) & select(~0u, ~SIGN, is_nan(value)); }

fn publish_terms(at: Place, a: f32, b: f32) {
    let units = of_stage(STAGE_TERMS, next_stage(at));
    if at.unit >= units { return; }
    publish_word(at, at.unit, message_bits(a));
    publish_word(at, units + at.unit, message_bits(b));
}

// Fills `term_words` from this unit on, and gives the estimate.
fn receive_terms(first: Place, row: u32, start: u32, units: u32, must_wait: bool) -> f32 {
    var three = vec3u();
    for (var spin = 1u; ; spin++) {
        for (var i = 0u; i < 3u; i++) { three[i] = term_word(first, row, min(i, units - 1u)); }
        var is_missing = any(three == vec3u(UNWRITTEN));
        for (var i = 0u; i < TERMS_AT_ONCE; i++) {
            let unit = min(start + i * ROW_THREADS, units - 1u);
            term_words[i] = vec2u(term_word(first, row, unit), term_word(first, row, units + unit));
            is_missing |= any(term_words[i] == vec2u(UNWRITTEN));
        }
        if !(is_missing && must_wait) || !waits_on(spin) { break; }
    }
    let a = bitcast<vec3f>(three);
    return max(min(a.x, a.y), min(max(a.x, a.y), a.z));
}

// For the rows from `first` on. A barrier must follow.
fn share_statistics(first: Place, must_wait: bool) {
    let units = of_stage(STAGE_TERMS, first.stage);
    let row = min(thread / ROW_THREADS, min(ROWS, params.batch - first.row) - 1u);
    var total = vec3f();
    var estimate = 0.0;
    for (var done = 0u; done < units; done += TERMS_AT_ONCE * ROW_THREADS) {
        let start = done + thread % ROW_THREADS;
        estimate = receive_terms(first, row, start, units, must_wait);
        for (var i = 0u; i < TERMS_AT_ONCE; i++) {
            let own = bitcast<vec2f>(term_words[i]) - vec2f(estimate, 0.0);
            total += select(vec3f(), vec3f(own.x, own.x * own.x, own.y), start + i * ROW_THREADS < units);
        }
    }
#if $shuffles
    total = butterfly_vec3f(total, 1u, RUN);
#endif
    if thread % RUN == 0u && thread < ROWS * ROW_THREADS { set_run_total(thread / RUN, vec4f(total, estimate)); }
}

fn statistics_of(stage: u32, row: u32) -> UnitSums {
    var total = run_total(row * ROW_RUNS);
    for (var run = 1u; run < ROW_RUNS; run++) { total += vec4f(run_total(row * ROW_RUNS + run).xyz, 0.0); }
    let means = total.xyz * (1.0 / f32(of_stage(STAGE_TERMS, stage)));
    return UnitSums(vec4f(total.w, means.x, max(means.y - means.x * means.x, 0.0), means.z), vec4f());
}
