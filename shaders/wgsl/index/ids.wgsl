// The ids of a lookup, of which only the first `count` may be live.

#import vkseq/fault name=fault slot=14
#import vkseq/fault name=count_fault slot=15
#import common/integers name=ids type=ID_TYPE slot=12
#import common/integers name=count type=COUNT_TYPE slot=13

const NO_ID = 0xffffffffu;

// The row that a position names, or NO_ID. One thread of each position `reports`.
fn checked_id(position: u32, reports: bool) -> u32 {
    if given(params.count_at) {
        let live = load_count(0u);
        let in_range = is_below(live, params.positions + 1u);
        if !in_range && reports && position == 0u { note_count_fault(0u, live); }
        if !in_range || position >= live.x { return NO_ID; }
    }
    let id = load_ids(position);
    if is_below(id, params.table_rows) { return id.x; }
    if reports { note_fault(position, id); }
    return NO_ID;
}
