// Reports a bad value that only the GPU could see. The host turns it into an error at the next wait.

// [whether one was noted, its position, the value's low word, its high word]
@group(0) @binding(15) var<storage, read_write> fault: array<atomic<u32>>;

fn note_fault(position: u32, value: vec2u) {
    if atomicExchange(&fault[0], 1u) == 0u {
        atomicStore(&fault[1], position);
        atomicStore(&fault[2], value.x);
        atomicStore(&fault[3], value.y);
    }
}
