// What kernels with a thread for each element share. It has no @compute of its own.

#arguments

override THREADS: u32;

struct Params { count: u32 }
