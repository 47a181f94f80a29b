// The gradients of a fused operation, in the shape of its result. The host sums broadcast axes.

#import common/quads_in name=d_y slot=2
#import common/quads_out name=d_a slot=3
#import common/quads_out name=d_b slot=4
#import fused/operands

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let item = own_item(id);
    if !item.present.x { return; }
    let operands = load_operands(item);
    let gradient = activation_gradient(operands.combined, load_d_y(0u, item));
    if given(params.d_a_at) { store_d_a(0u, item, select(gradient, gradient * operands.b, MULTIPLY)); }
    if given(params.d_b_at) { store_d_b(0u, item, select(gradient, gradient * operands.a, MULTIPLY)); }
}
