// Ends a submission: moves its first fault from the slots to the log, under the submission's number.
// Replays of a program share its slots, so this is how the host tells whose fault it was.

const THREADS = 32u;
const ENTRIES = 256u;
// [whether it is taken, the submission, the slot, the position, the value's two words]
const ENTRY_WORDS = 6u;
const NONE = 0xffffffffu;

struct Params {
    slot_count: u32,
    slot_words: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> slots: array<u32>; // As `vkseq/fault.wgsl` writes them.
@group(0) @binding(1) var<storage, read_write> log: array<u32>; // The entries, then the count of submissions.

var<workgroup> first: atomic<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    if thread == 0u { atomicStore(&first, NONE); }
    workgroupBarrier();
    // Both are in the host's memory, so this read travels with those of the slots.
    let submission = log[ENTRIES * ENTRY_WORDS] + 1u;
    for (var slot = thread; slot < params.slot_count; slot += THREADS) {
        if slots[slot * params.slot_words] != 0u {
            atomicMin(&first, slot);
            slots[slot * params.slot_words] = 0u;
        }
    }
    workgroupBarrier();
    storageBarrier();
    if thread > 0u { return; }

    log[ENTRIES * ENTRY_WORDS] = submission;
    let slot = atomicLoad(&first);
    let entry = submission % ENTRIES * ENTRY_WORDS;
    // An entry that is still taken holds an earlier fault, which then stands for this one too.
    if slot == NONE || log[entry] != 0u { return; }
    log[entry] = 1u;
    log[entry + 1u] = submission;
    log[entry + 2u] = slot;
    for (var word = 1u; word < 4u; word++) { log[entry + 2u + word] = slots[slot * params.slot_words + word]; }
}
