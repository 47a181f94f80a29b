// Reports a bad value that only the GPU could see. The host turns it into an error.

#import vkseq/launch

struct Params { $name_at: u32 }
var<immediate> params: Params;

// [whether one was noted, its position, the value's low word, its high word]
@group(0) @binding($slot) var<storage, read_write> $name: array<atomic<u32>>;

fn note_$name(position: u32, value: vec2u) {
    let at = params.$name_at;
    if given(params.$name_at) && atomicExchange(&$name[at], 1u) == 0u {
        atomicStore(&$name[at + 1u], position);
        atomicStore(&$name[at + 2u], value.x);
        atomicStore(&$name[at + 3u], value.y);
    }
}
