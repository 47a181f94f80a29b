// Moves the messages of a resident sweep by atomics, a word at a time. Such a sweep has one stage, so
// those that go out are in the history of those that come in.

#import common/polling name=incoming

const IS_ATOMIC = true;

@group(0) @binding(1) var<storage, read_write> incoming: array<atomic<u32>>; // [slot][row][word]

// The sentinel is all ones, so this sets a word, or one half of it.
fn send(at: u32, message: f32) {
    let index = params.incoming_at + at;
    if PER_PACKET == 4u {
        atomicAnd(&incoming[index], bitcast<u32>(message));
    } else {
        atomicAnd(&incoming[index / 2u], ~((to_f16_bits(message) ^ 0xffffu) << (index % 2u * 16u)));
    }
}

fn receive(i: u32, at: u32, may_be_cached: bool) {
    for (var word = 0u; word < 4u; word++) { received[i][word] = poll_incoming(4u * at + word); }
}
