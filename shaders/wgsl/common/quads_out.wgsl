// An f32 tensor that is read and written in quads.

#import common/quads name=$name slot=$slot start=params.$name_at access=read_write writes=true element=f32
