// The two broadcast operands of a fused operation, over up to four merged axes, innermost first.
// A thread owns one item of the dense result: a quad if WIDE, and one element otherwise.

#arguments
#import common/activation
#import vkseq/launch
#import common/quads_in name=a slot=0
#import common/quads_in name=b slot=1

const THREADS = 256u;
const MOST_AXES = 4u;

override RANK: u32;
override MULTIPLY: bool;

struct Params {
    shape: vec4u,
    a_strides: vec4i,
    b_strides: vec4i,
    a_at: u32,
    b_at: u32,
    y_at: u32,
    d_y_at: u32,
    d_a_at: u32,
    d_b_at: u32,
    count: u32,
}
var<immediate> params: Params;

struct Operands {
    a: vec4f,
    b: vec4f,
    combined: vec4f,
}

fn own_item(id: Invocation) -> Quad {
    let first = flat_thread(id) * select(1u, 4u, WIDE);
    return Quad(vec4u(first), vec4(first < params.count, false, false, false));
}

fn load_operands(item: Quad) -> Operands {
    var rest = item.at.x;
    var at = vec2u();
    for (var axis = 0u; axis < RANK; axis++) {
        let index = select(rest % params.shape[axis], rest, axis == RANK - 1u);
        at += index * bitcast<vec2u>(vec2i(params.a_strides[axis], params.b_strides[axis]));
        rest /= params.shape[axis];
    }
    let here = Quad(vec4u(), item.present);
    var all: Operands;
    if params.a_strides.x == 0 { all.a = vec4f(a[params.a_at + at.x]); } else { all.a = load_a(at.x, here); }
    all.combined = all.a;
    if given(params.b_at) {
        if params.b_strides.x == 0 { all.b = vec4f(b[params.b_at + at.y]); } else { all.b = load_b(at.y, here); }
        all.combined = select(all.a + all.b, all.a * all.b, MULTIPLY);
    }
    return all;
}
