//! Kernels from text given at run time.

use std::path::{Path, PathBuf};
use std::{fs, io};

use gatherfuse_syntax::{Mistake, ReadModule};

use crate::Kernel;

/// Why a text gave no kernels.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SourceError {
    /// The file could not be read as UTF-8 text.
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The text has a mistake.
    #[error("{origin}:{line}:{column}: {message}")]
    Mistake {
        /// The file's path, or `<source>`.
        origin: String,
        /// From 1.
        line: usize,
        /// From 1, in characters.
        column: usize,
        /// What is wrong, and the remedy.
        message: String,
    },
}

/// Checks what [`kernel!`](crate::kernel) would take, and gives its kernels in order. It can `use` only `std`.
pub fn compile(source: &str) -> Result<Vec<Kernel>, SourceError> {
    check(source, "<source>".into(), &mut |_| Err("only a file can `use` another; paste the helpers in".into()))
}

/// As [`compile`], for a file. The paths of its modules start at its folder.
pub fn compile_file(path: impl AsRef<Path>) -> Result<Vec<Kernel>, SourceError> {
    let path = path.as_ref();
    let source = fs::read_to_string(path).map_err(|cause| SourceError::Unreadable { path: path.to_owned(), cause })?;
    let mut read_module =
        |module: &str| fs::read_to_string(path.with_file_name(module)).map_err(|error| error.to_string());
    check(&source, path.display().to_string(), &mut read_module)
}

fn check(source: &str, origin: String, read_module: &mut ReadModule) -> Result<Vec<Kernel>, SourceError> {
    match gatherfuse_syntax::check_text(source, read_module) {
        Ok(graphs) => Ok(graphs.into_iter().map(gatherfuse_runtime::from_graph).collect()),
        Err(Mistake { line, column, message }) => Err(SourceError::Mistake { origin, line, column, message }),
    }
}
