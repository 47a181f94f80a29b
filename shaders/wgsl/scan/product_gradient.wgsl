// The gradient of a cumulative product, with no division, so that zeros are no special case.
//
// It is the product before an element times a linear recurrence that runs against the scan. A
// chunk of that recurrence is again a factor and a term, so summaries are scanned by this kernel too.
// A summary takes two lines: the factor's, then the term's.

#import common/quads_in name=d_y slot=5
#import scan/chunk

override EXCLUSIVE: bool;
override REVERSE: bool;

fn has_exponents() -> bool { return true; }

fn times(a: Totals, b: Totals) -> Totals {
    return Totals(scaled_product(a[0], b[0]), scaled_product(a[1], b[1]), scaled_product(a[2], b[2]), scaled_product(a[3], b[3]));
}

fn plus(a: Totals, b: Totals) -> Totals {
    return Totals(scaled_sum(a[0], b[0]), scaled_sum(a[1], b[1]), scaled_sum(a[2], b[2]), scaled_sum(a[3], b[3]));
}

// Each of these takes one step, and returns its factor.
fn through_summary(line: u32, quad: Quad, state: ptr<function, Totals>) -> Totals {
    let factor = load_totals_x(2u * line, quad);
    *state = plus(times(factor, *state), load_totals_x(2u * line + 1u, quad));
    if !SUMMARISES { store_totals_y(line, quad, *state); }
    return factor;
}

fn through_element(line: u32, quad: Quad, state: ptr<function, Totals>) -> Totals {
    let origin = line * params.inner;
    let factor = totals_of(bitcast<vec4u>(load_x(origin, quad)));
    let term = totals_of(bitcast<vec4u>(load_d_y(origin, quad)));
    var pull = *state;
    if !EXCLUSIVE { pull = plus(pull, term); }
    *state = times(factor, pull);
    if EXCLUSIVE { *state = plus(*state, term); }
    if !SUMMARISES {
        // The host has put the product before each element here.
        let before = totals_of(bitcast<vec4u>(load_y(origin, quad)));
        store_y(origin, quad, bitcast<vec4f>(bits_of(times(before, pull))));
    }
    return factor;
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let walk = start_walk(id);
    var product = four(scaled(bitcast<u32>(1.0f)));
    var state = state_before(walk, scaled(0u));
    for (var step = walk.first; step < walk.end; step++) {
        if OF_SUMMARIES {
            product = times(product, through_summary(line_of(walk, step), walk.columns, &state));
        } else {
            product = times(product, through_element(line_of(walk, step), walk.columns, &state));
        }
    }
    if SUMMARISES {
        store_totals_y(2u * summary_of(walk, walk.chunk), walk.columns, product);
        store_totals_y(2u * summary_of(walk, walk.chunk) + 1u, walk.columns, state);
    } else {
        leave_state(walk, state);
    }
}
