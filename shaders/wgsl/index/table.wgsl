// The rows `first_row` to `end_row` of a table of f32 or f16. A table larger than one binding is
// served shard by shard.

#import common/float
#import common/quad

override HALF: bool;

@group(0) @binding(0) var<storage, $access> table: array<u32>;
@group(0) @binding(0) var<storage, $access> table_pairs: array<vec2u>;
@group(0) @binding(0) var<storage, $access> table_quads: array<vec4f>;

fn in_shard(id: u32) -> bool { return id >= params.first_row && id < params.end_row; }

fn place_in_table(id: u32, quad: Quad) -> vec4u { return params.table_at + (id - params.first_row) * params.width + quad.at; }

fn load_row(id: u32, quad: Quad) -> vec4f {
    let at = place_in_table(id, quad);
    var values = vec4f();
    if WIDE && HALF {
        if quad.present.x {
            let words = table_pairs[at.x / 4u];
            for (var i = 0u; i < 4u; i++) { values[i] = from_f16_bits(words[i / 2u] >> (i % 2u * 16u)); }
        }
    } else if WIDE {
        if quad.present.x { values = table_quads[at.x / 4u]; }
    } else {
        for (var i = 0u; i < 4u; i++) {
            if quad.present[i] && HALF { values[i] = from_f16_bits(table[at[i] / 2u] >> (at[i] % 2u * 16u)); }
            if quad.present[i] && !HALF { values[i] = bitcast<f32>(table[at[i]]); }
        }
    }
    return values;
}
