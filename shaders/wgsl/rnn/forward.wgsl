// The stages of the forward recurrence, in tiles.

#if matrices
enable f16;
enable wgpu_cooperative_matrix;
#endif

#aliased
#import rnn/unit_forward halves=matrices
#import rnn/sweep

@compute @workgroup_size(THREADS)
fn main(id: TileInvocation) { sweep(id); }
