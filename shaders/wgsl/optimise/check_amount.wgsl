// Checks a rate or a temperature that only the device knows. A bad one is a fault, and becomes zero.

#import optimise/amount
#import vkseq/fault name=fault slot=2

const THREADS = 1u;

struct Params {
    amount_at: u32,
    checked_at: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read> amount: array<f32>;
@group(0) @binding(1) var<storage, read_write> checked: array<f32>;

@compute @workgroup_size(THREADS)
fn main() {
    let value = amount[params.amount_at];
    if !is_amount(value) { note_fault(0u, vec2u(bitcast<u32>(value), 0u)); }
    checked[params.checked_at] = select(0.0, value, is_amount(value));
}
