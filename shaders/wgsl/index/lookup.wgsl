// Fills `y` from a table, some of whose coordinates are ids, or else the element's own moved by a
// padding. The views are `y`, the table's other axes, and the ids or a position for each coordinate.
//
// With no table, it writes the offset that it would have read.

#import common/elements_in name=table slot=0
#import common/elements_in name=ids slot=1
#import common/elements_out name=y slot=2
#import common/views
#import vkseq/fault name=fault slot=3

const THREADS = 256u;

// What becomes of a coordinate outside the table. The first two give the value, and any fault.
const FILL = 0u;
const FROM_END = 1u;
const KEEP = 2u;
const EDGE = 3u;
const REFLECT = 4u;
const WRAP = 5u;

// The kernel's words.
const VALUE = 0u;
const FIRST_OFFSET = 2u;
const FIRST_ID = 3u;
// Then those of each coordinate. Of a table that one binding cannot hold, a dispatch has a window.
const SHIFT = 0u;
const EXTENT = 1u;
const STRIDE = 2u;
const WINDOW_START = 3u;
const WINDOW_LENGTH = 4u;

override OUTSIDE: u32;
override COORDINATES: u32;
override HAS_IDS: bool;
override ID_TYPE: u32;
override TABLE_TYPE: u32;
override Y_TYPE: u32;

fn own(at: u32) -> u32 { return own_word(2u + select(COORDINATES, 1u, HAS_IDS), at); }

fn of_coordinate(coordinate: u32, at: u32) -> u32 { return own(4u + 5u * coordinate + at); }

fn modulo(index: Long, period: u32) -> u32 { return select(index.x % period, period - 1u - ~index.x % period, is_negative(index)); }

fn brought_inside(index: Long, extent: u32) -> Long {
    switch OUTSIDE {
        case FROM_END: { return long_add(index, Long(select(0u, extent, is_negative(index)), 0u)); }
        case EDGE: { return Long(select(min(index.x, extent - 1u), 0u, is_negative(index)), 0u); }
        case WRAP: { return Long(modulo(index, extent), 0u); }
        case REFLECT: {
            let period = max(2u * extent - 2u, 1u);
            let phase = modulo(index, period);
            return Long(min(phase, period - phase), 0u);
        }
        default: { return index; }
    }
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    if flat_thread(id) >= params.count { return; }
    walk_to(flat_thread(id));
    var offset = offset_in(1u);
    var is_inside = true;
    var is_in_window = true;
    for (var coordinate = 0u; coordinate < COORDINATES; coordinate++) {
        let place = offset_in(2u + select(coordinate, 0u, HAS_IDS)) + of_coordinate(coordinate, SHIFT);
        var asked = widen(I32, place, 0u);
        if HAS_IDS && given(params.ids_at) { asked = as_integer(ID_TYPE, load_ids(ID_TYPE, place)); }
        let index = brought_inside(asked, of_coordinate(coordinate, EXTENT));
        if !is_below(index, of_coordinate(coordinate, EXTENT)) {
            is_inside = false;
            note_fault(own(FIRST_ID) + place, asked);
        }
        let in_window = index.x - of_coordinate(coordinate, WINDOW_START);
        is_in_window &= in_window < of_coordinate(coordinate, WINDOW_LENGTH);
        offset += in_window * of_coordinate(coordinate, STRIDE);
    }
    if select(OUTSIDE == KEEP, !is_in_window, is_inside) { return; }
    var bits = vec2u(own(VALUE), own(VALUE + 1u));
    if is_inside { bits = vec2u(own(FIRST_OFFSET) + offset, 0u); }
    if is_inside && given(params.table_at) { bits = converted(TABLE_TYPE, Y_TYPE, load_table(TABLE_TYPE, offset)); }
    store_y(Y_TYPE, offset_in(0u), bits);
}
