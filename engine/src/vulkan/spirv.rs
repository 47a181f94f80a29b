//! Reads and edits a SPIR-V module, mostly the declarations at its head.

use std::ops::Range;

use rustc_hash::FxHashMap;

const HEADER_WORDS: usize = 5;
const OP_EXECUTION_MODE: u32 = 16;
pub(super) const OP_CONSTANT: u32 = 43;
const OP_SPEC_CONSTANT: u32 = 50;
pub(super) const OP_FUNCTION: u32 = 54;
const OP_DECORATE: u32 = 71;
const OP_LOOP_MERGE: u32 = 246;
const OP_TYPE_COOPERATIVE_MATRIX: u32 = 4456;
const UNROLL: u32 = 1;
const SPEC_ID: u32 = 1;
const LOCAL_SIZE: u32 = 17;
const ROUNDING_MODE_RTE: u32 = 4462;
/// `BuiltIn WorkgroupSize`.
const WORKGROUP_SIZE: [u32; 2] = [11, 25];

pub(crate) fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// The opcode of each instruction, and the place of its operands.
pub(super) fn instructions(code: &[u32]) -> impl Iterator<Item = (u32, Range<usize>)> {
    let mut next = HEADER_WORDS;
    std::iter::from_fn(move || {
        let (first, start) = (*code.get(next)?, next + 1);
        next += (first as usize >> 16).max(1);
        (next <= code.len()).then_some((first & 0xffff, start..next))
    })
}

fn declarations(code: &[u32]) -> impl Iterator<Item = (u32, Range<usize>)> {
    instructions(code).take_while(|&(opcode, _)| opcode != OP_FUNCTION)
}

/// The threads of a workgroup, if the module gives one size and no constant overrides it.
pub(crate) fn workgroup_size(bytes: &[u8]) -> Option<usize> {
    let (code, mut sizes) = (words(bytes), Vec::new());
    for (opcode, operands) in declarations(&code) {
        match (opcode, &code[operands]) {
            (OP_EXECUTION_MODE, [_, LOCAL_SIZE, axes @ ..]) => {
                sizes.push(
                    axes.iter().fold(1, |all: usize, &axis| all.saturating_mul(axis as usize)),
                );
            }
            (OP_DECORATE, [_, decoration @ ..]) if decoration == WORKGROUP_SIZE => return None,
            _ => {}
        }
    }
    sizes.pop().filter(|_| sizes.is_empty())
}

/// Where f16 is rounded to nearest, has floats of these other sizes in bits rounded likewise.
pub(super) fn round_like_f16(code: &mut Vec<u32>, sizes: &[u32]) {
    let modes = Vec::from_iter(declarations(code).filter(|(opcode, operands)| {
        *opcode == OP_EXECUTION_MODE && code[operands.clone()].get(1) == Some(&ROUNDING_MODE_RTE)
    }));
    // A module that names other sizes has seen to this itself.
    let [(_, operands)] = &modes[..] else { return };
    let [first, entry_point, mode, 16] = code[operands.start - 1..operands.end] else { return };
    let more = sizes.iter().flat_map(|&bits| [first, entry_point, mode, bits]);
    code.splice(operands.end..operands.end, more);
}

/// Takes back every request to unroll a loop, if the module has cooperative matrices.
pub(super) fn leave_matrices_rolled(code: &mut [u32]) {
    if declarations(code).any(|(opcode, _)| opcode == OP_TYPE_COOPERATIVE_MATRIX) {
        let loops = instructions(code).filter(|&(opcode, _)| opcode == OP_LOOP_MERGE);
        for (_, operands) in Vec::from_iter(loops) {
            code[operands.start + 2] &= !UNROLL;
        }
    }
}

/// Makes plain constants of the 32-bit specialisation constants that have a value here.
pub(super) fn freeze(code: &mut Vec<u32>, values: &[u32]) {
    let (mut decorations, mut frozen) = (FxHashMap::default(), Vec::new());
    for (opcode, operands) in Vec::from_iter(declarations(code)) {
        let whole = operands.start - 1..operands.end;
        match (opcode, &code[operands]) {
            (OP_DECORATE, &[target, SPEC_ID, id]) if let Some(&value) = values.get(id as usize) => {
                decorations.insert(target, (whole, value));
            }
            (OP_SPEC_CONSTANT, &[ty, id, _])
                if let Some((decoration, value)) = decorations.remove(&id) =>
            {
                code[whole].copy_from_slice(&[4 << 16 | OP_CONSTANT, ty, id, value]);
                frozen.push(decoration);
            }
            _ => {}
        }
    }
    frozen.sort_by_key(|decoration| decoration.start);
    frozen.into_iter().rev().for_each(|decoration| drop(code.drain(decoration)));
}

#[cfg(test)]
mod tests {
    use super::{freeze, leave_matrices_rolled, round_like_f16};

    #[test]
    fn only_a_module_with_matrices_loses_its_requests_to_unroll() {
        let module = |declared: u32, control| {
            [&[0; 5][..], &[1 << 16 | declared, 1 << 16 | 54, 4 << 16 | 246, 7, 9, control]]
                .concat()
        };
        for (declared, control) in [(4456, 0), (22, 1)] {
            let mut code = module(declared, 1);
            leave_matrices_rolled(&mut code);
            assert_eq!(code, module(declared, control));
        }
    }

    #[test]
    fn a_frozen_constant_has_its_value_and_loses_its_decoration() {
        let decoration = |target, id| [4 << 16 | 71, target, 1, id];
        let constant = |opcode: u32, id, value| [4 << 16 | opcode, 2, id, value];
        let module = |all: &[[u32; 4]]| [&[0; 5], all.as_flattened()].concat();
        let mut code =
            module(&[decoration(7, 1), decoration(8, 2), constant(50, 7, 0), constant(50, 8, 0)]);
        freeze(&mut code, &[30, 31]);
        assert_eq!(code, module(&[decoration(8, 2), constant(43, 7, 31), constant(50, 8, 0)]));
    }

    #[test]
    fn other_sizes_are_rounded_like_f16_only_where_that_is_rounded() {
        let mode = |mode: u32, operand| [4 << 16 | 16, 1, mode, operand];
        let module = |modes: &[[u32; 4]]| [&[0; 5], modes.as_flattened(), &[1 << 16 | 54]].concat();
        let rounded = |modes: &[[u32; 4]]| {
            let mut code = module(modes);
            round_like_f16(&mut code, &[32, 64]);
            code
        };
        assert_eq!(rounded(&[mode(4462, 16)]), module(&[16, 32, 64].map(|bits| mode(4462, bits))));
        assert_eq!(rounded(&[mode(4463, 16)]), module(&[mode(4463, 16)]));
    }
}
