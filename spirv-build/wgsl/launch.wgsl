// What every kernel needs to find its work.

const ABSENT = 0xffffffffu;

// Whether an optional tensor was passed. Asking this of `params.x_at` is what makes `x` optional.
fn given(start: u32) -> bool { return start != ABSENT; }

// The host folds a long grid into two axes, so groups past the end must do nothing.
fn flat_group(group: vec3u, groups: vec3u) -> u32 { return group.y * groups.x + group.x; }

fn div_ceil(count: u32, size: u32) -> u32 { return (count + size - 1u) / size; }

struct Invocation {
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) thread: u32,
}

// A thread's number in the whole grid, for kernels whose threads do not work together.
fn flat_thread(id: Invocation) -> u32 { return flat_group(id.group, id.groups) * THREADS + id.thread; }
