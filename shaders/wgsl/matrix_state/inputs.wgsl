// The inputs that all columns of the state share.

#arguments
#import common/operands_in name=q upper=Q slot=2
#import common/operands_in name=k upper=K slot=3
#import common/operands_in name=decay upper=DECAY slot=4
#import common/operands_in name=beta upper=BETA slot=5
#import common/operands_in name=a upper=A slot=6
#import common/operands_in name=b upper=B slot=7
#import matrix_state/sizes

const NO_DECAY = 0u;
const FOR_EACH_HEAD = 1u;
const FOR_EACH_KEY = 2u;

override DECAY_KIND: u32;
// How many neighbouring heads share one of q, and one of k.
override SHARING: vec2u;

struct Params { q_pitch: u32, k_pitch: u32 }

fn start_of_q(plane: Plane, step: u32) -> u32 { return time_of(plane, step) * params.q_pitch + plane.head / SHARING.x * KEY_WIDTH; }

fn start_of_k(plane: Plane, step: u32) -> u32 { return time_of(plane, step) * params.k_pitch + plane.head / SHARING.y * KEY_WIDTH; }

// Of any other vector of keys.
fn start_of_keys(plane: Plane, step: u32) -> u32 { return place_of(plane, step) * KEY_WIDTH; }

fn decays(kind: u32) -> bool { return DECAY_KIND == kind && given(params.decay_at); }

fn is_delta() -> bool { return RULE == DELTA && given(params.beta_at); }

fn is_low_rank() -> bool { return RULE == LOW_RANK && given(params.a_at) && given(params.b_at); }
