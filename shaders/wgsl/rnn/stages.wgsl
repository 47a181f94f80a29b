// A step is a list of stages. Each takes sums over the messages of the one before it: products with weights, or
// statistics of a whole row. A row of the history has a block for each stage to read.
//
// The paths count each stage as a step of its own. A tile that takes them in turn has the gates of all.

const MOST_STAGES = 8u;
const MOST_GATES = 8u;

override STAGES: u32;
// The one that this dispatch takes, or STAGES if it takes them in turn.
override ONLY_STAGE: u32;
// A bit for each that takes statistics.
override STATISTICS: u32;
// Of each stage: where its block starts, the vectors that it multiplies, and the units whose statistics it takes. Entries that
// have no meaning repeat one that has, so that a table is mostly one constant.
override STAGE_STARTS: array<u32, 8>;
override STAGE_VECTORS: array<u32, 8>;
override STAGE_TERMS: array<u32, 8>;
// Which of the tile's gates each has.
override FIRST_GATES: array<u32, 8>;
override STAGE_GATES: array<u32, 8>;
// The tile's gates, and the most gates and terms of any of its stages.
override PRODUCTS: u32;
override GATES_AT_ONCE: u32;
override MOST_TERMS: u32;

// The sums of one unit. Statistics are the first four.
alias UnitSums = mat2x4f;

// An array that is indexed at run time would lie in memory.
fn of_stage(table: array<u32, 8>, stage: u32) -> u32 {
    let four = select(vec4u(table[0], table[1], table[2], table[3]), vec4u(table[4], table[5], table[6], table[7]), STAGES > 4u && stage >= 4u);
    let two = select(four.xy, four.zw, STAGES > 2u && (stage & 2u) != 0u);
    return select(two.x, two.y, (stage & 1u) != 0u);
}

fn stage_of(step: u32) -> u32 { return select(step % STAGES, ONLY_STAGE, ONLY_STAGE < STAGES); }

fn takes_statistics(stage: u32) -> bool { return MOST_TERMS > 0u && ((STATISTICS >> stage) & 1u) == 1u; }
