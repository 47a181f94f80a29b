// Lets a product leave out tiles of rows that nothing will read, where only the GPU knows which.

#arguments

struct Params {
    needed_rows_at: u32,
    first_row: u32,
}
var<immediate> params: Params;

@group(0) @binding(4) var<storage, read> needed_rows: array<u32>;

fn is_needed(row: u32) -> bool { return !given(params.needed_rows_at) || params.first_row + row < needed_rows[params.needed_rows_at]; }
