// The chunked form. A chunk is linear in its values V and in the state S before it:
//
//     E = V + R S        Y = Q S + P E        S' = decay S + W E        solved = T E
//
// Q and R are the vectors that read the state, times the decay since the chunk began. P, W and T are the chunk's responses to each
// single value. None depends on S, and no decay is ever divided by. The low-rank rule takes two rows for a step: b's, and then k's.
//
// This is where a chunk's operands lie: in f16, in tiles of a cooperative matrix, and then its decay for each key in f32.

const BLOCKS = 2u;
override TILE_VECTORS = SIDE * SIDE / 8u;
override STEP_ROWS = 1u + RULE / LOW_RANK;
override KEY_BLOCKS = (KEY_WIDTH + SIDE - 1u) / SIDE;
override VALUE_BLOCKS = (VALUE_WIDTH + SIDE - 1u) / SIDE;
override OPERAND_TILES = BLOCKS * (3u * KEY_BLOCKS + 2u * BLOCKS);

// The first blocks of rows of R and Q, and of P and T.
const OF_R = 0u;
const OF_Q = BLOCKS;
const OF_P = 0u;
const OF_T = BLOCKS;

fn reader_tile(row: u32, key: u32) -> u32 { return row * KEY_BLOCKS + key; }

fn writer_tile(key: u32, row: u32) -> u32 { return 2u * BLOCKS * KEY_BLOCKS + key * BLOCKS + row; }

fn response_tile(row: u32, column: u32) -> u32 { return 3u * BLOCKS * KEY_BLOCKS + row * BLOCKS + column; }

// In vectors of 16 bytes.
fn operand_at(record: u32, tile: u32) -> u32 { return record * (OPERAND_TILES * TILE_VECTORS + KEY_BLOCKS * SIDE / 4u) + tile * TILE_VECTORS; }

// For the gradients, each pass keeps the state as it enters a chunk, and then these blocks of rows, all in such tiles.
// The forward pass has only the first.
override KEPT_SOLVED = KEY_BLOCKS;
override KEPT_X = KEY_BLOCKS + BLOCKS;

fn kept_at(record: u32, block: u32, column_block: u32) -> u32 { return ((record * (KEPT_X + BLOCKS) + block) * VALUE_BLOCKS + column_block) * TILE_VECTORS; }
