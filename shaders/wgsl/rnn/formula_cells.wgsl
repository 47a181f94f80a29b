// A step of a cell of formulas, whose sums the general product has made.

#if halves
enable f16;
#endif

#aliased
#import rnn/unit_formula halves=halves
#import rnn/given_sums

@compute @workgroup_size(THREADS)
fn main(id: Invocation) { finish_with_sums(id); }
