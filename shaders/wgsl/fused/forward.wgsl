// y = activation(a + b), activation(a * b) or activation(a), in one pass.

#aliased
#import common/quads_out name=y slot=2
#import fused/operands

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let item = own_item(id);
    if item.present.x { store_y(0u, item, activate(load_operands(item).combined)); }
}
