// Sums a $type among neighbouring lanes. It is written out, since NVIDIA leaves a loop of shuffles rolled within a branch.

// Every lane gets the total of the `width` around it, where each run of `summed` already has its own. Both are powers of two.
fn butterfly_$type(own: $type, summed: u32, width: u32) -> $type {
    var total = own;
    if summed <= 1u && 1u < width { total += subgroupShuffleXor(total, 1u); }
    if summed <= 2u && 2u < width { total += subgroupShuffleXor(total, 2u); }
    if summed <= 4u && 4u < width { total += subgroupShuffleXor(total, 4u); }
    if summed <= 8u && 8u < width { total += subgroupShuffleXor(total, 8u); }
    if summed <= 16u && 16u < width { total += subgroupShuffleXor(total, 16u); }
    if summed <= 32u && 32u < width { total += subgroupShuffleXor(total, 32u); }
    return total;
}
