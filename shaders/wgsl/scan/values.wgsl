// The elements that a scan reads from `x` and writes to `y`. Either may be f16.

override X_IS_HALF: bool;
override Y_IS_HALF: bool;

#if halves
#import common/quads name=x_halves slot=0 start=params.x_at access=read writes=false element=f16
#import common/quads name=y_halves slot=1 start=params.y_at access=read_write writes=true element=f16
#endif

fn load_values(origin: u32, quad: Quad) -> vec4f {
#if halves
    if X_IS_HALF { return load_x_halves(origin, quad); }
#endif
    return load_x(origin, quad);
}

fn store_values(origin: u32, quad: Quad, values: vec4f) {
#if halves
    if Y_IS_HALF { store_y_halves(origin, quad, values); }
#endif
    if !Y_IS_HALF { store_y(origin, quad, values); }
}
