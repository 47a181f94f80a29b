#import common/float

// Finite, and not negative.
fn is_amount(x: f32) -> bool { return bitcast<u32>(x) < INFINITY || bitcast<u32>(x) == SIGN; }
