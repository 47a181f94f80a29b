// The linked formulas that take a kernel's results to memory. They read and write float tensors in any views.
// A prologue is made in the same way, and gives the kernel an operand.
//
// A kernel takes quads of four elements, up to AT_ONCE together. It calls `prefetch` for each and then `finish` for
// each, so that no load waits for a store.

#arguments
#import elementwise/port name=x_0 slot=16 access=read writes=false halves=$halves
#import elementwise/port name=x_1 slot=17 access=read writes=false halves=$halves
#import elementwise/port name=x_2 slot=18 access=read writes=false halves=$halves
#import elementwise/port name=x_3 slot=19 access=read writes=false halves=$halves
#import elementwise/port name=x_4 slot=20 access=read writes=false halves=$halves
#import elementwise/port name=x_5 slot=21 access=read writes=false halves=$halves
#import elementwise/port name=x_6 slot=22 access=read writes=false halves=$halves
#import elementwise/port name=y_0 slot=23 access=read_write writes=true halves=$halves
#import elementwise/port name=y_1 slot=24 access=read_write writes=true halves=$halves
#import elementwise/port name=y_2 slot=25 access=read_write writes=true halves=$halves
#import elementwise/steps

const PROLOGUE = 0u;
const EPILOGUE = 1u;

const IS_HALF = 1u;
// The quad is four aligned neighbours in memory, which all exist or all do not.
const IS_WIDE = 2u;

const IN_QUAD = vec4u(0u, 1u, 2u, 3u);

// The most tensors that a section reads.
override LOADS: u32;
override REGISTERS = AT_ONCE * LOADS;
// For the rows and the columns of each section, if they are two axes of its tensors: 1 more than the place of the pushed
// number that is the extent of the inner axis.
override SPLIT_BY: vec4u;

// Strides and constants, so that other lengths need no other pipeline.
struct Params { number_0: u32, number_1: u32, number_2: u32, number_3: u32, number_4: u32, number_5: u32, number_6: u32 }
var<immediate> params: Params;

// The indices of an element along five axes. One that does not exist has those of one that does, so loads need no test.
struct Place {
    outer: u32,
    inner: vec4u,
    exists: bool,
}

alias Places = array<Place, 4>;

var<private> quad_places: Places;
var<private> registers: array<vec4u, REGISTERS>;
var<private> first_register: u32;
// From the kernel to an epilogue, or from a prologue to the kernel.
var<private> handed_over: vec4u;

fn pushed(at: u32) -> u32 {
    var all = array(params.number_0, params.number_1, params.number_2, params.number_3, params.number_4, params.number_5, params.number_6);
    return all[at];
}

fn two_digits(index: u32, split_by: u32) -> vec2u {
    if split_by == 0u { return vec2u(0u, index); }
    return vec2u(index / pushed(split_by - 1u), index % pushed(split_by - 1u));
}

fn places_in_matrix(section: u32, outer: u32, rows: vec4u, columns: vec4u, size: vec2u) -> Places {
    let split_by = select(SPLIT_BY.xy, SPLIT_BY.zw, section == EPILOGUE);
    var found: Places;
    for (var e = 0u; e < 4u; e++) {
        let at = vec2u(rows[e], columns[e]);
        let inside = min(at, size - 1u);
        found[e] = Place(outer, vec4u(two_digits(inside.x, split_by.x), two_digits(inside.y, split_by.y)), all(at < size));
    }
    return found;
}

// For a kernel that has one result at a time.
fn lone_place(place: Place) -> Places {
    let none = Place(place.outer, place.inner, false);
    return Places(place, none, none, none);
}

fn prefetch(section: u32, slot: u32, at: Places) {
    quad_places = at;
    first_register = slot * LOADS;
    linked_loads(section);
}

fn finish(section: u32, slot: u32, at: Places, results: vec4f) -> vec4f {
    quad_places = at;
    first_register = slot * LOADS;
    handed_over = bitcast<vec4u>(results);
    linked_steps(section);
    return floats(handed_over);
}

// Each word is a number, or if its bit of `are_pushed` is set the place of a pushed one.
fn linked_numbers(are_pushed: u32, words: vec4u) -> vec4u {
    var numbers = words;
    for (var e = 0u; e < 4u; e++) {
        if (are_pushed >> e) % 2u == 1u { numbers[e] = pushed(words[e]); }
    }
    return numbers;
}

// `origin` has the offset of the first element, and the outer stride.
fn linked_offsets(unused: u32, origin: vec4u, strides: vec4u) -> vec4u {
    var offsets = origin.xxxx;
    for (var e = 0u; e < 4u; e++) { offsets[e] += quad_places[e].outer * origin.y + dot(quad_places[e].inner, strides); }
    return offsets;
}

fn linked_get(register_number: u32) -> vec4u { return registers[first_register + register_number]; }

fn linked_set(register_number: u32, value: vec4u) { registers[first_register + register_number] = value; }

fn linked_results(unused: u32) -> vec4u { return handed_over; }

fn linked_operand(unused: u32, value: vec4u) { handed_over = value; }

fn linked_loads(section: u32) {
    let at = linked_offsets(0u, linked_numbers(0u, vec4u()), vec4u());
    linked_set(0u, linked_load_x_0(0u, at) + linked_load_x_1(0u, at) + linked_load_x_2(0u, at) + linked_load_x_3(0u, at) + linked_load_x_4(0u, at));
    linked_set(0u, linked_load_x_5(0u, at) + linked_load_x_6(0u, at) + linked_load_y_0(0u, at) + linked_load_y_1(0u, at) + linked_load_y_2(0u, at));
}

fn linked_steps(section: u32) {
    keep_steps();
    linked_operand(0u, linked_get(0u));
    linked_store_y_0(0u, vec4u(), linked_results(0u));
    linked_store_y_1(0u, vec4u(), vec4u());
    linked_store_y_2(0u, vec4u(), vec4u());
}
