// An f32 tensor that is only read, in quads.

#import common/quads name=$name slot=$slot access=read
