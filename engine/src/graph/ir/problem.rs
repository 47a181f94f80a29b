//! What is wrong with a node, before it is known which.

use std::fmt;

use super::Value;
use crate::Error;

pub enum Problem {
    /// It goes on from the node's name.
    Invalid(String),
    /// The host needs this value, and does not have it.
    NotKnown(Value),
}

pub type Checked<T> = Result<T, Problem>;

/// How errors, profiles and captures speak of a node.
#[derive(Debug)]
pub struct Label {
    pub name: String,
    pub operator: String,
}

impl Problem {
    /// For one that is of no single node.
    pub fn of_graph(self) -> Error {
        Error::argument("graph", "outputs", self)
    }
}

impl Label {
    pub fn refuse(&self, problem: impl ToString) -> Error {
        let Self { name, operator } = self;
        Error::Node { node: name.clone(), operator: operator.clone(), problem: problem.to_string() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Invalid(problem) => problem,
            Self::NotKnown(_) => "depends on data",
        })
    }
}

impl From<String> for Problem {
    fn from(text: String) -> Self {
        Self::Invalid(text)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        // The node's label says which operation it is.
        match error {
            Error::Argument { argument, problem, .. } => {
                Self::Invalid(format!("`{argument}` {problem}"))
            }
            other => Self::Invalid(other.to_string()),
        }
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! __graph_bail {
    ($($message:tt)*) => {
        return Err(format!($($message)*).into())
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __graph_ensure {
    ($condition:expr, $($message:tt)*) => {
        match $condition {
            true => {}
            false => return Err(format!($($message)*).into()),
        }
    };
}

pub use {__graph_bail as bail, __graph_ensure as ensure};
