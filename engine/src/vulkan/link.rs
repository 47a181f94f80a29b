//! Links a list of calls into a kernel, as straight-line code. That is how a formula reaches the GPU.
//!
//! A loop over specialisation constants would need no edit, but NVIDIA unrolls one only up to about 16 operations, and
//! interprets longer ones. The functions are the kernel's own, compiled with it: those whose names start with `linked_`.

use rustc_hash::FxHashMap;

use super::spirv::{OP_CONSTANT, OP_FUNCTION, instructions};

const OP_NAME: u32 = 5;
const OP_TYPE_INT: u32 = 21;
const OP_TYPE_VECTOR: u32 = 23;
const OP_CONSTANT_COMPOSITE: u32 = 44;
const OP_FUNCTION_PARAMETER: u32 = 55;
const OP_FUNCTION_END: u32 = 56;
const OP_FUNCTION_CALL: u32 = 57;
const OP_SELECTION_MERGE: u32 = 247;
const OP_LABEL: u32 = 248;
const OP_BRANCH: u32 = 249;
const OP_SWITCH: u32 = 251;
const OP_RETURN: u32 = 253;
/// The word of the header that all ids are under.
const BOUND: usize = 3;

/// The first word of a line is one of these, or else names the function that it calls.
const VECTOR: u32 = 0;
const SECTION: u32 = 1;
const NO_OPERAND: u32 = u32::MAX;

/// New bodies for some of a kernel's functions. Its words are a part of the pipeline's key.
#[derive(Clone, Debug, Default)]
pub(crate) struct Code(Vec<[u32; 5]>);

/// The `vec4u` that a line gives. Only its own section can read it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line(u32);

fn key_of(name: &[u8]) -> u32 {
    crc32fast::hash(name)
}

impl Code {
    /// The next lines are what `stub(case: u32)` does for this case. All sections of one stub follow one another.
    pub fn section(&mut self, stub: &str, case: usize) {
        self.push([SECTION, key_of(stub.as_bytes()), case as u32, 0, 0]);
    }

    pub fn vector(&mut self, [x, y, z, w]: [u32; 4]) -> Line {
        self.push([VECTOR, x, y, z, w])
    }

    /// Of a function that takes a `u32`, and then up to three `vec4u`.
    pub fn call(&mut self, function: &str, number: usize, operands: &[Line]) -> Line {
        let [a, b, c] = [0, 1, 2].map(|at| operands.get(at).map_or(NO_OPERAND, |line| line.0));
        self.push([key_of(function.as_bytes()), number as u32, a, b, c])
    }

    fn push(&mut self, line: [u32; 5]) -> Line {
        self.0.push(line);
        Line(self.0.len() as u32 - 1)
    }

    pub fn words(&self) -> &[u32] {
        self.0.as_flattened()
    }
}

/// What is known of a module, and what goes into it.
#[derive(Default)]
struct Linker {
    bound: u32,
    u32_type: u32,
    vector_type: u32,
    /// By their keys: where the operands of their `OpFunction` start, and those.
    named: FxHashMap<u32, (usize, [u32; 4])>,
    constants: Vec<u32>,
    functions: Vec<u32>,
    /// Of each line so far.
    ids: Vec<u32>,
}

fn write(to: &mut Vec<u32>, opcode: u32, operands: &[u32]) {
    to.push((operands.len() as u32 + 1) << 16 | opcode);
    to.extend_from_slice(operands);
}

/// `code` has the words of a [`Code`] that was written for this module.
pub(super) fn link(module: &mut Vec<u32>, code: &[u32]) {
    let (mut linker, first_function) = Linker::of(module);
    let sections = code.as_chunks::<5>().0.chunk_by(|_, next| next[0] != SECTION);
    for stub in Vec::from_iter(sections).chunk_by(|a, b| a[0][1] == b[0][1]) {
        // The old body stays under another id, where nothing calls it.
        let (at, header) = linker.named[&stub[0][0][1]];
        module[at + 1] = linker.new_id();
        linker.define(header, stub);
    }
    module[BOUND] = linker.bound;
    module.splice(first_function..first_function, linker.constants);
    module.extend(linker.functions);
}

impl Linker {
    /// With the place of the first function.
    fn of(module: &[u32]) -> (Self, usize) {
        let mut linker = Self { bound: module[BOUND], ..Self::default() };
        let (mut keys, mut first_function) = (FxHashMap::default(), module.len());
        for (opcode, operands) in instructions(module) {
            match (opcode, &module[operands.clone()]) {
                (OP_NAME, [id, name @ ..]) => {
                    let bytes = name.iter().flat_map(|word| word.to_le_bytes());
                    keys.insert(*id, key_of(&Vec::from_iter(bytes.take_while(|&byte| byte != 0))));
                }
                (OP_TYPE_INT, &[id, 32, 0]) => linker.u32_type = id,
                (OP_TYPE_VECTOR, &[id, of, 4]) if of == linker.u32_type => linker.vector_type = id,
                (OP_FUNCTION, &[result, id, control, signature]) => {
                    first_function = first_function.min(operands.start - 1);
                    let found = (operands.start, [result, id, control, signature]);
                    linker.named.extend(keys.get(&id).map(|&key| (key, found)));
                }
                _ => {}
            }
        }
        (linker, first_function)
    }

    fn new_id(&mut self) -> u32 {
        self.bound += 1;
        self.bound - 1
    }

    fn constant(&mut self, value: u32) -> u32 {
        let id = self.new_id();
        write(&mut self.constants, OP_CONSTANT, &[self.u32_type, id, value]);
        id
    }

    fn add(&mut self, opcode: u32, operands: &[u32]) {
        write(&mut self.functions, opcode, operands);
    }

    /// A function that switches among its sections.
    fn define(&mut self, header: [u32; 4], sections: &[&[[u32; 5]]]) {
        let [case, start, end] = [(); 3].map(|()| self.new_id());
        let labels = Vec::from_iter(sections.iter().map(|lines| [lines[0][2], self.new_id()]));
        self.add(OP_FUNCTION, &header);
        self.add(OP_FUNCTION_PARAMETER, &[self.u32_type, case]);
        self.add(OP_LABEL, &[start]);
        self.add(OP_SELECTION_MERGE, &[end, 0]);
        self.add(OP_SWITCH, &[&[case, end], labels.as_flattened()].concat());
        for (lines, [_, label]) in sections.iter().zip(labels) {
            self.add(OP_LABEL, &[label]);
            lines.iter().for_each(|&line| self.add_line(line));
            self.add(OP_BRANCH, &[end]);
        }
        self.add(OP_LABEL, &[end]);
        self.add(OP_RETURN, &[]);
        self.add(OP_FUNCTION_END, &[]);
    }

    fn add_line(&mut self, line: [u32; 5]) {
        let id = self.new_id();
        match line {
            [SECTION, ..] => {}
            [VECTOR, words @ ..] => {
                let [x, y, z, w] = words.map(|word| self.constant(word));
                let operands = [self.vector_type, id, x, y, z, w];
                write(&mut self.constants, OP_CONSTANT_COMPOSITE, &operands);
            }
            [key, number, operands @ ..] => {
                let (_, [result, function, ..]) = self.named[&key];
                let mut call = vec![result, id, function, self.constant(number)];
                let given = operands.into_iter().filter(|&line| line != NO_OPERAND);
                call.extend(given.map(|line| self.ids[line as usize]));
                self.add(OP_FUNCTION_CALL, &call);
            }
        }
        self.ids.push(id);
    }
}
