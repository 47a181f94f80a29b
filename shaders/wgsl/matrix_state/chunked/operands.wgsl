// The chunked form. A chunk is linear in its values V and in the state S before it:
//
//     E = V + R S        Y = Q S + P E        S' = decay S + W' E        solved = T E
//
// Q and R are the vectors that read the state, times the decay since the chunk began. P, W and T are the chunk's responses to each
// single value. None depends on S. The low-rank rule takes two rows for a step: b's, and then k's.
//
// This is where a chunk's operands lie: in f16, in tiles with a vector for each lane, and then its decay for each key in f32.

const BLOCKS = 2u;
const ROWS = BLOCKS * SIDE;
override STEP_ROWS = 1u + RULE / LOW_RANK;
override KEY_BLOCKS = (KEY_WIDTH + SIDE - 1u) / SIDE;
override VALUE_BLOCKS = (VALUE_WIDTH + SIDE - 1u) / SIDE;

// The first blocks of rows of Q, W and R, and of P and the transpose of T. The plain rule has no R, and writes no T.
const OF_Q = 0u;
const OF_W = BLOCKS;
const OF_R = 2u * BLOCKS;
const OF_P = 0u;
const OF_T = BLOCKS;

const RESPONSE_TILES = 2u * BLOCKS * BLOCKS;
override OPERAND_TILES = RESPONSE_TILES + (OF_R + min(RULE, 1u) * BLOCKS) * KEY_BLOCKS;

fn response_tile(row: u32, column: u32) -> u32 { return row * BLOCKS + column; }

fn key_tile(row: u32, key: u32) -> u32 { return RESPONSE_TILES + row * KEY_BLOCKS + key; }

// In vectors of 16 bytes.
fn operand_at(record: u32, tile: u32) -> u32 { return record * (OPERAND_TILES * LANES + KEY_BLOCKS * SIDE / 4u) + tile * LANES; }

// For the gradients, each pass keeps the state as it enters a chunk, and then these blocks of rows, all in such tiles.
// The forward pass has only the first.
override KEPT_SOLVED = KEY_BLOCKS;
override KEPT_X = KEY_BLOCKS + BLOCKS;

fn kept_at(record: u32, block: u32, column_block: u32) -> u32 { return ((record * (KEPT_X + BLOCKS) + block) * VALUE_BLOCKS + column_block) * LANES; }
