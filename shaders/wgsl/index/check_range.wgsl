// Reports an integer that is outside a range.

#import common/integers name=x type=X_TYPE slot=0
#import common/long
#import vkseq/fault name=fault slot=1

const THREADS = 256u;

struct Params {
    least: vec2u,
    most: vec2u,
    x_at: u32,
    first: u32,
    count: u32,
}
var<immediate> params: Params;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let at = flat_thread(id);
    if at >= params.count { return; }
    let value = load_x(at);
    if long_less(value, params.least) || long_less(params.most, value) { note_fault(params.first + at, value); }
}
