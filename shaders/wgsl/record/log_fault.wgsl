// Ends a submission: moves its first fault from the slots to the log, under the submission's number.
// Replays of a program share its slots, so this is how the host tells whose fault it was.
// The log is in the host's memory, which is slow to reach, so only a fault touches it. Without a log,
// this readies the slots of a new program.

#import vkseq/launch

const THREADS = 32u;
const ENTRIES = 256u;
// [whether it is taken, the submission, the slot, the position, the value's two words]
const ENTRY_WORDS = 6u;
const NONE = 0xffffffffu;

struct Params {
    slot_count: u32,
    slot_words: u32,
    log_at: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> slots: array<u32>; // As `vkseq/fault.wgsl` writes them, then the count of submissions.
@group(0) @binding(1) var<storage, read_write> log: array<u32>;

var<workgroup> first: atomic<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    if thread == 0u { atomicStore(&first, NONE); }
    workgroupBarrier();
    for (var slot = thread; slot < params.slot_count; slot += THREADS) {
        if slots[slot * params.slot_words] != 0u {
            atomicMin(&first, slot);
            slots[slot * params.slot_words] = 0u;
        }
    }
    workgroupBarrier();
    if thread > 0u { return; }

    let counter = params.slot_count * params.slot_words;
    if !given(params.log_at) {
        slots[counter] = 0u;
        return;
    }
    let submission = slots[counter] + 1u;
    slots[counter] = submission;
    let slot = atomicLoad(&first);
    let entry = params.log_at + submission % ENTRIES * ENTRY_WORDS;
    // An entry that is still taken holds an earlier fault, which then stands for this one too.
    if slot == NONE || log[entry] != 0u { return; }
    log[entry] = 1u;
    log[entry + 1u] = submission;
    log[entry + 2u] = slot;
    for (var word = 1u; word < 4u; word++) { log[entry + 2u + word] = slots[slot * params.slot_words + word]; }
}
