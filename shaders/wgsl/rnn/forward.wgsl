// A stage of the forward recurrence whose sums are products with the weights.

#if matrices
enable f16;
enable wgpu_cooperative_matrix;
#endif

#aliased
#import rnn/unit_forward halves=matrices
#import rnn/sweep

@compute @workgroup_size(THREADS)
fn main(id: TileInvocation) { sweep(id); }
