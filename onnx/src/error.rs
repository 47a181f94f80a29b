use vkseq::graph::import::Problem;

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
         that must be fixed, or the model prepared in stages, which have no gradients", .inputs.join("` and `")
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

    /// States change their lengths in a frame, and have no [capacity](crate::Options::capacity) or too little.
    #[error("{problem}{}", room_for(.states))]
    #[non_exhaustive]
    Outgrown {
        /// The name of each, the axis, and the length that it needs.
        states: Vec<(String, usize, usize)>,
        /// What is wrong with the first.
        problem: String,
    },

    /// The caller of [`Runner::run_until`](crate::Runner::run_until) asked for it.
    #[error("the model was interrupted")]
    Interrupted,

    /// The device refused or failed.
    #[error(transparent)]
    Device(vkseq::Error),
}

fn room_for(states: &[(String, usize, usize)]) -> String {
    let advice = |(_, axis, length): &_| {
        format!("; if it grows, it needs a capacity of {length} along axis {axis}")
    };
    states.first().map(advice).unwrap_or_default()
}

impl Error {
    pub(crate) fn argument(name: &str, problem: impl ToString) -> Self {
        Self::Argument { name: name.into(), problem: problem.to_string() }
    }

    /// For a problem that is not within a node.
    pub(crate) fn about(name: &str) -> impl FnOnce(Problem) -> Self {
        move |problem| Self::argument(name, problem)
    }
}

impl From<vkseq::Error> for Error {
    fn from(error: vkseq::Error) -> Self {
        match error {
            vkseq::Error::Node { node, operator, problem, .. } => {
                Self::Node { node, operator, problem }
            }
            vkseq::Error::Argument { operation: "Array", argument, problem, .. } => {
                Self::Argument { name: argument, problem }
            }
            other => Self::Device(other),
        }
    }
}
