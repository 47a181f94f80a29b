// A tile of a row in a lane group's registers, in the order of the scan.

#import common/quads_in name=x slot=0
#import common/lane_group
#import scan/monoid

override THREADS: u32;
override QUADS: u32;

struct Prefix {
    before: Total,
    total: Total,
}

#if subgroups
// Scans one value a thread along a run.
fn run_scan(value: Total) -> Prefix {
    var through = value;
    for (var level = 0u; level < 6u; level++) {
        if (1u << level) < RUN {
            let earlier = subgroupShuffleUp(through, 1u << level);
            if thread % RUN >= (1u << level) { through = join(earlier, through); }
        }
    }
    let before = select(subgroupShuffleUp(through, 1u), neutral(), thread % RUN == 0u);
    return Prefix(before, subgroupShuffle(through, thread % LANES | (RUN - 1u)));
}

// All that the lane group's earlier runs hold.
fn before_run(total: Total) -> Total {
    var before = neutral();
    if LANE_GROUP > RUN {
        if thread % RUN == 0u { run_totals[thread / RUN] = total; }
        workgroupBarrier();
        for (var run = 0u; run < LANE_GROUP / RUN - 1u; run++) {
            let other = thread / LANE_GROUP * (LANE_GROUP / RUN) + run;
            if other < thread / RUN { before = join(before, run_totals[other]); }
        }
        workgroupBarrier();
    }
    return before;
}
#else
override RUN = LANE_GROUP;

// Scans one value a thread along the lane group.
fn run_scan(value: Total) -> Prefix {
    exchange[thread] = value;
    workgroupBarrier();
    for (var level = 0u; level < 10u; level++) {
        if (1u << level) < RUN {
            var through = exchange[thread];
            if thread % RUN >= (1u << level) { through = join(exchange[thread - (1u << level)], through); }
            workgroupBarrier();
            exchange[thread] = through;
            workgroupBarrier();
        }
    }
    var prefix = Prefix(neutral(), exchange[thread | (RUN - 1u)]);
    if thread % RUN > 0u { prefix.before = exchange[thread - 1u]; }
    workgroupBarrier();
    return prefix;
}

fn before_run(total: Total) -> Total { return neutral(); }
#endif

// A run of threads owns a stretch of the tile, and goes through it QUADS times side by side.
fn columns(row: u32, tile: u32, i: u32) -> Quad {
    let member = thread % LANE_GROUP;
    let index = tile * LANE_GROUP * QUADS + (member / RUN * QUADS + i) * RUN + member % RUN;
    var quad = only_if(neighbours(index, params.width), row < params.rows);
    if REVERSE { quad.at = params.width - 1u - select(quad.at, quad.at.wzyx, WIDE); }
    return quad;
}

// Turns a quad between the order of memory and the order of the scan.
fn turned(values: vec4u) -> vec4u { return select(values, values.wzyx, REVERSE && WIDE); }

fn load_quad(row: u32, tile: u32, i: u32) -> vec4u {
    let quad = columns(row, tile, i);
    return select(vec4u(neutral().x), turned(bitcast<vec4u>(load_values(row * params.width, quad))), quad.present);
}

// The inclusive scan of a quad.
fn scanned(bits: vec4u) -> Totals {
    let quad = totals_of(bits);
    let two = join(quad[0], quad[1]);
    let three = join(two, quad[2]);
    return Totals(quad[0], two, three, join(three, quad[3]));
}
