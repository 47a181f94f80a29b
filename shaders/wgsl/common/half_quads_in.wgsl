// An f16 tensor that is only read, in quads, on a device that has the type.

#import common/quads name=$name slot=$slot start=params.$name_at access=read writes=false element=f16
