// An f32 tensor that is only read, in quads.

#import common/quads name=$name slot=$slot start=params.$name_at access=read writes=false element=f32
