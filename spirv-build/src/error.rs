use std::path::PathBuf;

/// Why a shader build failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// The WGSL is wrong.
    #[error("{place}: {message}")]
    Shader {
        /// The file, and the line where one is known.
        place: String,
        /// What is wrong there.
        message: String,
    },
}

impl Error {
    /// A fault of a kernel as a whole.
    pub(crate) fn rule(file: &str, message: impl ToString) -> Self {
        Self::Shader { place: format!("{file}.wgsl"), message: message.to_string() }
    }

    pub(crate) fn at(file: &str, line: usize, message: impl ToString) -> Self {
        Self::Shader { place: format!("{file}.wgsl:{line}"), message: message.to_string() }
    }
}
