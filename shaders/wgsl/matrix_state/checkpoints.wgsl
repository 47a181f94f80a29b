// What `steps.wgsl` keeps for each chunk and pair of columns: the state as it enters, and each step's x and what it solved.

override VALUE_PAIRS = (VALUE_WIDTH + 1u) / 2u;
override KEPT_X = KEY_WIDTH;
override KEPT_SOLVED = KEPT_X + CHUNK;

fn checkpoint_of(plane: Plane, chunk: u32, pair: u32) -> u32 { return (record_of(plane, chunk) * VALUE_PAIRS + pair) * (KEPT_SOLVED + CHUNK); }
