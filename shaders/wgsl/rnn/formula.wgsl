// The steps of a cell of formulas, whose sums are products with the weights.

#if matrices
enable f16;
enable wgpu_cooperative_matrix;
#endif

#aliased
#import rnn/unit_formula halves=matrices
#import rnn/sweep

@compute @workgroup_size(THREADS)
fn main(id: TileInvocation) { sweep(id); }
