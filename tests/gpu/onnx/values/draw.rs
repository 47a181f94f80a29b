//! Random inputs of one type, with the values that a narrower type would get wrong.

use vkseq_onnx::ElementType::{self, I64};
use vkseq_tests::Rig;
use vkseq_tests::reference::onnx::{Number, Typed};

pub enum Input {
    Data(Typed),
    /// One that a shape depends on.
    Constant(Typed),
    Absent,
}

pub struct Draw<'a> {
    pub rig: &'a Rig,
    pub element_type: ElementType,
    pub shape: [usize; 3],
}

const SMALL: [i128; 8] = [0, 1, 2, 3, 7, -1, -2, -5];
/// They wrap to the ends of each type, and past the digits of f32 and f64.
const LARGE: [i128; 9] = [
    127,
    -128,
    32_767,
    (1 << 24) + 1,
    (1 << 31) - 1,
    1 << 31,
    (1 << 53) + 1,
    (1 << 63) - 1,
    (1 << 63) + 5,
];

impl Draw<'_> {
    pub fn is_float(&self) -> bool {
        self.element_type.dtype().is_float()
    }

    pub fn of(&self, element_type: ElementType) -> Self {
        Self { element_type, ..*self }
    }

    fn drawn(&self, shape: &[usize], integers: &[i128], floats: &[f64]) -> Input {
        Input::Data(Typed::from_fn(self.element_type, shape, |_| match self.rig.number(0..=3) {
            _ if !self.is_float() => Number::Whole(self.rig.pick(integers)),
            0 if !floats.is_empty() => Number::Real(self.rig.pick(floats)),
            _ => Number::Real(self.rig.uniform(&[], -3.0..3.0).values[0]),
        }))
    }

    /// Integers of any size, and floats with ties.
    pub fn any(&self, shape: &[usize]) -> Input {
        self.drawn(shape, &[&SMALL[..], &LARGE].concat(), &[0.0, 0.5, -1.5, 2.5])
    }

    /// With infinities and NaN too.
    pub fn special(&self, shape: &[usize]) -> Input {
        self.drawn(
            shape,
            &[&SMALL[..], &LARGE].concat(),
            &[0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN],
        )
    }

    /// Integers from 1 to 7, whose sums and powers fit.
    pub fn small(&self, shape: &[usize]) -> Input {
        self.drawn(shape, &SMALL[1..5], &[])
    }

    pub fn divisors(&self, shape: &[usize]) -> Input {
        self.drawn(shape, &[1, 3, 7, -2, -5, 127, (1 << 31) - 1, (1 << 63) + 5], &[])
    }

    pub fn positive(&self, shape: &[usize]) -> Input {
        Input::Data(Typed::floats(self.element_type, &self.rig.uniform(shape, 0.1..3.0)))
    }

    /// From 0 up to this.
    pub fn counts(&self, shape: &[usize], most: usize) -> Input {
        Input::Data(Typed::from_fn(
            I64,
            shape,
            |_| Number::Whole(self.rig.number(0..=most) as i128),
        ))
    }

    /// Into an axis of this length, from either end.
    pub fn ids(&self, shape: &[usize], length: usize) -> Input {
        let id = |_: &[usize]| {
            Number::Whole(self.rig.number(0..=2 * length - 1) as i128 - length as i128)
        };
        Input::Data(Typed::from_fn(I64, shape, id))
    }
}

pub fn list(values: &[i64]) -> Input {
    Input::Constant(Typed::integers(I64, &[values.len()], values))
}

pub fn one(value: i64) -> Input {
    Input::Constant(Typed::integers(I64, &[], &[value]))
}
