/// An optional way to go faster. Each has a portable path that gives the same results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FastPath {
    /// Embedding gradients by float atomics.
    FloatAtomics,
    /// Reductions and scans within a subgroup.
    Subgroups,
    /// f16 matrix products on the matrix units.
    CooperativeMatrix,
    /// f16 arithmetic. Without it f16 tensors are computed on in f32.
    F16,
    /// Recurrent weights kept in registers across many workgroups.
    Resident,
}

impl FastPath {
    /// Every one.
    pub const ALL: &[Self] =
        &[Self::FloatAtomics, Self::Subgroups, Self::CooperativeMatrix, Self::F16, Self::Resident];

    /// The one with this [`name`](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|path| path.name() == name)
    }

    /// What the command calls it, such as `float-atomics`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::FloatAtomics => "float-atomics",
            Self::Subgroups => "subgroups",
            Self::CooperativeMatrix => "cooperative-matrix",
            Self::F16 => "f16",
            Self::Resident => "resident",
        }
    }
}
