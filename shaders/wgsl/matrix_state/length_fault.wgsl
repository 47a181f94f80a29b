// One kernel of each form reports a bad length.

#arguments
#import matrix_state/sizes
#import vkseq/fault name=fault slot=8

struct Params { first_row: u32 }

fn check_length(row: u32) {
    if !is_length(length_of(row)) { note_fault(params.first_row + row, length_of(row)); }
}
