//! Why a program was not compiled.

use std::io;
use std::path::{Path, PathBuf};

/// Why a program was not compiled.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The toolchain is not installed. The text is one line that says what to install.
    #[error("{0}")]
    Unavailable(String),
    /// A setting or an argument is wrong. The text says how to mend it.
    #[error("{0}")]
    Invalid(String),
    /// A compiler ran and failed.
    #[error("could not compile {what} for the GPU:\n\n{log}")]
    Compile {
        /// What was being compiled.
        what: String,
        /// Everything that the compiler printed.
        log: String,
    },
    /// A file could not be read, written or run.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
}

impl Error {
    /// For `map_err`: names the file that an operation failed on.
    pub fn at(path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io {
            path: path.as_ref().to_owned(),
            source,
        }
    }
}
