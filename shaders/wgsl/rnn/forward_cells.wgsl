// A stage of the forward recurrence whose sums are the general product's, or statistics.

#if halves
enable f16;
#endif

#aliased
#import rnn/unit_forward halves=halves
#import rnn/given_sums

@compute @workgroup_size(THREADS)
fn main(id: Invocation) { finish_with_sums(id); }
