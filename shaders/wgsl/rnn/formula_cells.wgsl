// A stage of a cell of formulas whose sums are no products of its own, or what comes before its first step.

#if halves
enable f16;
#endif

#aliased
#import rnn/unit_formula halves=halves
#import rnn/given_sums

@compute @workgroup_size(THREADS)
fn main(id: Invocation) { finish_with_sums(id); }
