// Moves messages by stores and loads. On the resident path those race, by Vulkan's memory model.

const IS_ATOMIC = false;

@group(0) @binding(1) @coherent @volatile var<storage, read> incoming: array<vec4u>; // [slot][row][packet]
// For the first look, whose loads drivers then issue together. A cache can only be behind, with the sentinel.
@group(0) @binding(1) var<storage, read> incoming_cached: array<vec4u>;

fn send(at: u32, message: f32) { store_outgoing(at, message); }

fn receive(i: u32, at: u32, may_be_cached: bool) {
    if may_be_cached { received[i] = incoming_cached[at]; } else { received[i] = incoming[at]; }
}
