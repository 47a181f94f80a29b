// What a scan accumulates. Values of every type travel as bits.

#import common/combine

// SUM, PRODUCT, INTEGER_SUM or INTEGER_PRODUCT.
override KIND: u32;
override EXCLUSIVE: bool;
override REVERSE: bool;

fn neutral() -> u32 { return select(select(0u, 1u, KIND == INTEGER_PRODUCT), bitcast<u32>(1.0f), KIND == PRODUCT); }

fn join(a: u32, b: u32) -> u32 { return combine(KIND, vec2u(a), vec2u(b)).x; }

fn join_quads(a: vec4u, b: vec4u) -> vec4u { return vec4u(combine(KIND, a.xy, b.xy), combine(KIND, a.zw, b.zw)); }
