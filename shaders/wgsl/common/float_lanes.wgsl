// Floats across a lane group.

#import common/lane_group

fn lane_group_sums(own: vec2f) -> vec2f { return bitcast<vec2f>(lane_group_reduce(SUM, bitcast<vec2u>(own))); }

fn lane_group_max(own: f32) -> f32 { return bitcast<f32>(lane_group_reduce(MAXIMUM, vec2u(bitcast<u32>(own))).x); }
