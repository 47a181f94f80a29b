// The walk over any number of views of one shape. Axis 0 is the innermost.
//
// Its numbers are a list of words: all extents but the outermost, the strides of each view, and then
// the kernel's own. Those that the push constants have no room for are specialisation constants.

#arguments
#import vkseq/launch

const PUSHED_WORDS = 20u;
const MOST_WORDS = 136u;

override RANK: u32;
override LATE_WORDS: array<u32, 116>;

struct Params {
    words_0: vec4u,
    words_1: vec4u,
    words_2: vec4u,
    words_3: vec4u,
    words_4: vec4u,
    count: u32,
}
var<immediate> params: Params;

var<private> early_words: array<vec4u, 5>;
var<private> late_words: array<u32, 116>;
var<private> indices: array<u32, RANK>;

fn word(at: u32) -> u32 {
    if at < PUSHED_WORDS { return early_words[at / 4u][at % 4u]; }
    return late_words[at - PUSHED_WORDS];
}

// Comes before all else.
fn walk_to(item: u32) {
    early_words = array(params.words_0, params.words_1, params.words_2, params.words_3, params.words_4);
    late_words = LATE_WORDS;
    var rest = item;
    for (var axis = 0u; axis < RANK - 1u; axis++) {
        indices[axis] = rest % word(axis);
        rest /= word(axis);
    }
    indices[RANK - 1u] = rest;
}

fn stride_of(view: u32, axis: u32) -> u32 { return word((view + 1u) * RANK - 1u + axis); }

// Sums wrap, which makes negative strides come out right.
fn offset_in(view: u32) -> u32 {
    var offset = 0u;
    for (var axis = 0u; axis < RANK; axis++) { offset += indices[axis] * stride_of(view, axis); }
    return offset;
}

// Where an item lies in each of the first two views.
fn locate_pair(item: u32) -> vec2u {
    walk_to(item);
    return vec2u(offset_in(0u), offset_in(1u));
}

// The kernel's own words, after those of so many views.
fn own_word(views: u32, at: u32) -> u32 { return stride_of(views, at); }
