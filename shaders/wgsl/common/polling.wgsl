// Looks at a word of an array of atomics that another workgroup may write.

// Intel's driver serves an atomic load from a cache that other cores' stores do not reach.
override POLLS_BY_WRITING: bool;

fn poll_$name(at: u32) -> u32 {
    if POLLS_BY_WRITING { return atomicOr(&$name[at], 0u); }
    return atomicLoad(&$name[at]);
}
