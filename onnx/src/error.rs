use crate::graph::Value;

/// The result of reading or preparing a model.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model cannot be read or prepared. Each message names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file, or a data file beside it, is missing, damaged or no model.
    #[error("{origin}: {problem}")]
    #[non_exhaustive]
    File {
        /// The model's path, or `model` for bytes in memory.
        origin: String,
        /// What is wrong.
        problem: String,
    },

    /// The model has these operators, which vkseq lacks.
    #[error("the model has operators that vkseq does not support: {}", .0.join(", "))]
    Unsupported(Vec<String>),

    /// An input, an output or an option does not fit.
    #[error("`{name}` {problem}")]
    #[non_exhaustive]
    Argument {
        /// The name that it goes by.
        name: String,
        /// What came and what was expected.
        problem: String,
    },

    /// A node cannot run, with its attributes and for these shapes.
    #[error("node `{node}` ({operator}): {problem}")]
    #[non_exhaustive]
    Node {
        /// Its name, or else that of its first output.
        node: String,
        /// Its operator.
        operator: String,
        /// What is wrong.
        problem: String,
    },

    /// A node takes a shape, an axis or a branch from inputs that are not [fixed](crate::Options::fixed).
    #[error(
        "node `{node}` ({operator}) takes a shape, an axis or a branch from the data of `{}`; \
         that must be fixed before the model can be prepared", .inputs.join("` and `")
    )]
    #[non_exhaustive]
    DependsOnData {
        /// Its name, or else that of its first output.
        node: String,
        /// Its operator.
        operator: String,
        /// The model's inputs that it depends on.
        inputs: Vec<String>,
    },

    /// The device refused or failed.
    #[error(transparent)]
    Device(#[from] vkseq::Error),
}

impl Error {
    pub(crate) fn argument(name: &str, problem: impl ToString) -> Self {
        Self::Argument { name: name.into(), problem: problem.to_string() }
    }
}

/// What is wrong, before it is known where.
pub(crate) enum Problem {
    Invalid(String),
    /// The host needs this value, and does not have it.
    NotKnown(Value),
}

pub(crate) type Checked<T> = Result<T, Problem>;

impl Problem {
    /// For one that is not within a node.
    pub fn about(self, name: &str) -> Error {
        match self {
            Self::Invalid(problem) => Error::argument(name, problem),
            Self::NotKnown(_) => Error::argument(name, "depends on data"),
        }
    }
}

impl From<String> for Problem {
    fn from(text: String) -> Self {
        Self::Invalid(text)
    }
}

impl From<vkseq::Error> for Problem {
    fn from(error: vkseq::Error) -> Self {
        Self::Invalid(error.to_string())
    }
}

macro_rules! bail {
    ($($message:tt)*) => {
        return Err(format!($($message)*).into())
    };
}

macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        match $condition {
            true => {}
            false => bail!($($message)*),
        }
    };
}
