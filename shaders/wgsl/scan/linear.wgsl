// h[t] = a[t] h[t - 1] + b[t], for each column of a walk.
//
// A stretch of steps is again a factor and a term. SPLITS threads take RUN steps each, scan their
// stretches in shared memory, and then take their steps again from the right state, so all is read once.
// With too few columns for that, the host cuts them into chunks. A first pass then leaves each chunk's
// summary, and this kernel scans those. A factor carries its exponent apart, as a product's does.

#import common/elements_in name=a slot=0
#import common/elements_in name=b slot=1
#import common/elements_in name=first slot=2
#import common/elements_out name=y slot=3
#import common/scaled
#import common/views

const THREADS = 256u;
const Y_VIEW = 0u;
const A_VIEW = 1u;
const B_VIEW = 2u;
const FIRST_STATES = 3u;
const FACTORS = 4u;
const FIRST_STEP = 5u;
const VIEWS = 6u;

// The kernel's words: the strides of y, a and b in time come first.
const STEPS = 3u;
const CHUNK = 4u;

override RUN: u32;
override SPLITS: u32;
// Neighbouring threads that take neighbouring columns.
override ADJACENT: u32;
// I64 for the factors of summaries.
override A_TYPE: u32;
override B_TYPE: u32;
override FIRST_TYPE: u32;
override Y_TYPE: u32;
override SUMMARISES: bool;

struct Params { factors_at: u32 }

@group(0) @binding(4) var<storage, read_write> factors: array<vec2u>;

struct Stretch {
    factor: vec2u,
    term: f32,
}

var<workgroup> stretches: array<Stretch, THREADS>;

fn no_steps() -> Stretch { return Stretch(scaled(bitcast<u32>(1.0f)), 0.0); }

fn through(stretch: Stretch, state: f32) -> f32 {
    return bitcast<f32>(unscaled(scaled_product(stretch.factor, scaled(bitcast<u32>(state))))) + stretch.term;
}

fn joined(earlier: Stretch, later: Stretch) -> Stretch { return Stretch(scaled_product(earlier.factor, later.factor), through(later, earlier.term)); }

fn factor_of(bits: vec2u) -> vec2u {
    if A_TYPE == I64 { return bits; }
    return scaled(bitcast<u32>(as_float(A_TYPE, bits)));
}

fn stepped(factor: vec2u, term: vec2u, state: f32) -> f32 {
    if A_TYPE == I64 { return through(Stretch(factor, as_float(B_TYPE, term)), state); }
    return fma(as_float(A_TYPE, factor), state, as_float(B_TYPE, term));
}

fn at_step(view: u32, step: u32) -> u32 { return offset_in(view) + step * own_word(VIEWS, view); }

// Leaves in `stretches` all of the tile up to the end of each thread's own.
fn scan_tile(thread: u32, split: u32, own: Stretch) {
    var so_far = own;
    workgroupBarrier();
    stretches[thread] = so_far;
    for (var level = 0u; level < 8u; level++) {
        if (1u << level) < SPLITS {
            workgroupBarrier();
            if split >= 1u << level { so_far = joined(stretches[thread - (ADJACENT << level)], so_far); }
            workgroupBarrier();
            stretches[thread] = so_far;
        }
    }
    workgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let split = id.thread / ADJACENT % SPLITS;
    let first_of_group = flat_group(id.group, id.groups) * (THREADS / SPLITS);
    let first_of_neighbours = id.thread / (ADJACENT * SPLITS) * ADJACENT;
    let column = first_of_group + first_of_neighbours + id.thread % ADJACENT;
    walk_to(column);
    let steps_left = own_word(VIEWS, STEPS) - offset_in(FIRST_STEP);
    let end = select(0u, min(own_word(VIEWS, CHUNK), steps_left), column < params.count);
    var whole = no_steps();
    if given(params.first_at) && end > 0u { whole.term = as_float(FIRST_TYPE, load_first(FIRST_TYPE, offset_in(FIRST_STATES))); }

    for (var tile = 0u; tile < own_word(VIEWS, CHUNK); tile += SPLITS * RUN) {
        let start = tile + split * RUN;
        var loaded: array<vec4u, RUN>;
        for (var i = 0u; i < RUN; i++) { loaded[i] = vec4u(); }
        // One branch for all loads, so that none waits for the one before it.
        if start < end {
            for (var i = 0u; i < RUN; i++) {
                let step = min(start + i, end - 1u);
                loaded[i] = vec4u(load_a(A_TYPE, at_step(A_VIEW, step)), load_b(B_TYPE, at_step(B_VIEW, step)));
            }
        }
        var own = no_steps();
        for (var i = 0u; i < RUN; i++) {
            if start + i < end { own = Stretch(scaled_product(own.factor, factor_of(loaded[i].xy)), stepped(loaded[i].xy, loaded[i].zw, own.term)); }
        }
        scan_tile(id.thread, split, own);
        var state = whole.term;
        if split > 0u { state = through(stretches[id.thread - ADJACENT], state); }
        whole = joined(whole, stretches[id.thread + (SPLITS - 1u - split) * ADJACENT]);
        for (var i = 0u; i < RUN; i++) {
            state = stepped(loaded[i].xy, loaded[i].zw, state);
            if !SUMMARISES && start + i < end { store_y(Y_TYPE, at_step(Y_VIEW, start + i), vec2u(float_bits(Y_TYPE, state), 0u)); }
        }
    }
    if SUMMARISES && given(params.factors_at) && split == 0u && end > 0u {
        factors[params.factors_at + offset_in(FACTORS)] = whole.factor;
        store_y(F32, offset_in(Y_VIEW), vec2u(bitcast<u32>(whole.term), 0u));
    }
}
