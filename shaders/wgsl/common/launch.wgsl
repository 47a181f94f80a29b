// What every kernel needs to find its work.

const ABSENT = 0xffffffffu;

// Whether an optional tensor was passed. Asking this of `params.x_at` is what makes `x` optional.
fn given(start: u32) -> bool { return start != ABSENT; }

// The host folds a long grid into two axes, so groups past the end must do nothing.
fn flat_group(group: vec3u, groups: vec3u) -> u32 { return group.y * groups.x + group.x; }

fn div_ceil(count: u32, size: u32) -> u32 { return (count + size - 1u) / size; }
