// An f16 tensor that is read and written in quads, on a device that has the type.

#import common/quads name=$name slot=$slot start=params.$name_at access=read_write writes=true element=f16
