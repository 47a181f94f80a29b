//! What a loop's kernel does for one unit between two exchanges with other units, as code for `elementwise/registers.wgsl`.

use vkseq_shaders::elementwise::registers::{CARRIED, INPUTS, MOST_OF_A_KIND, OWN, PARAMETERS};

use super::{Formulas, Sequences};
use crate::layout::Layout;
use crate::vulkan::Code;

#[derive(Debug)]
pub struct Section {
    pub(crate) formulas: Formulas,
    /// By the numbers of the formulas' inputs.
    pub(crate) sources: Vec<Source>,
    /// For each of their results.
    pub(crate) targets: Vec<Target>,
}

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Sum(usize),
    Carried(usize),
    Parameter(usize),
    /// One of the loop's, so many steps after this one.
    Input {
        number: usize,
        shift: isize,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// A register whose meaning is the kernel's.
    Own(usize),
    Carried(usize),
    /// One of the loop's output parts.
    Output(usize),
    Message {
        column: usize,
        units: usize,
    },
    /// The second of the two terms of statistics, after a first.
    FirstTerm,
    SecondTerm,
}

/// A view of one of a loop's results, with the steps as its first axis.
#[derive(Debug)]
pub struct OutputPart {
    pub(crate) result: usize,
    pub(crate) view: Layout,
}

impl Section {
    pub(crate) const MOST_OF_A_KIND: usize = MOST_OF_A_KIND;

    /// The formulas' inputs that are loaded, in the order of their registers.
    fn loaded(&self) -> impl Iterator<Item = (usize, usize, isize)> {
        self.formulas.inputs().filter_map(|source| match self.sources[source] {
            Source::Input { number, shift } => Some((source, number, shift)),
            _ => None,
        })
    }

    pub(crate) fn loads(&self) -> usize {
        self.loaded().count()
    }

    /// Both stubs, with a case for each of these sections.
    pub(in crate::ops) fn code<'a>(
        sections: impl Iterator<Item = (usize, &'a Self)> + Clone,
        sequences: &Sequences,
    ) -> Code {
        let mut code = Code::default();
        for (case, section) in sections.clone() {
            code.section("linked_loads", case);
            for (register, (_, number, shift)) in (INPUTS..).zip(section.loaded()) {
                let value = sequences.load(&mut code, number, shift);
                code.call("linked_set", register, &[value]);
            }
        }
        for (case, section) in sections {
            code.section("linked_steps", case);
            section.link(&mut code, sequences);
        }
        code
    }

    fn link(&self, code: &mut Code, sequences: &Sequences) {
        let results = self.formulas.link(code, |source| match self.sources[source] {
            Source::Sum(number) => OWN + number,
            Source::Carried(number) => CARRIED + number,
            Source::Parameter(number) => PARAMETERS + number,
            Source::Input { .. } => {
                INPUTS + self.loaded().take_while(|own| own.0 != source).count()
            }
        });
        for (at, (&target, &value)) in self.targets.iter().zip(&results).enumerate() {
            match target {
                Target::Own(number) => code.call("linked_set", OWN + number, &[value]),
                Target::Carried(number) => code.call("linked_set", CARRIED + number, &[value]),
                Target::Output(part) => sequences.store(code, part, value),
                Target::Message { column, units } => {
                    let units = code.vector([units as u32; 4]);
                    code.call("linked_publish", column, &[units, value])
                }
                Target::FirstTerm => continue,
                Target::SecondTerm => code.call("linked_publish_terms", 0, &results[at - 1..=at]),
            };
        }
    }
}
