//! Writes a run's files, all or none: each is written beside its destination, and then they are renamed into place.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf, is_separator};

use anyhow::{Context, Result, bail, ensure};
use gatherfuse::Tensor;
use tempfile::{NamedTempFile, TempPath};

use crate::streams::is_standard;
use crate::{npy, signals};

/// Distinct places to write to, checked before any work is done.
pub struct Destinations(Vec<Destination>);

struct Destination {
    given: PathBuf,
    /// With links resolved. Standard output, a pipe or a device has none: it is written to, never replaced.
    file: Option<PathBuf>,
}

impl Destinations {
    pub fn new<'p>(paths: impl IntoIterator<Item = &'p Path>) -> Result<Destinations> {
        let mut destinations = Vec::<Destination>::new();
        for path in paths {
            let file = if is_standard(path) {
                let is_taken = destinations.iter().any(|earlier| is_standard(&earlier.given));
                ensure!(!is_taken, "two outputs would be written to standard output; only one can be `-`");
                None
            } else {
                resolve(path).with_context(|| cannot_write(path))?
            };
            let is_taken = file.is_some() && destinations.iter().any(|earlier| earlier.file == file);
            ensure!(!is_taken, "two outputs would be written to {}; give each its own path", path.display());
            destinations.push(Destination { given: path.to_owned(), file });
        }
        Ok(Destinations(destinations))
    }

    /// Writes one tensor to each.
    pub fn save(&self, tensors: &[Tensor]) -> Result<()> {
        let outputs = || self.0.iter().zip(tensors);
        // A pipe can wait without end, so it comes before any signal is held.
        for (Destination { given, .. }, tensor) in outputs().filter(|(destination, _)| destination.file.is_none()) {
            stream(given, tensor).with_context(|| cannot_write(given))?;
        }
        signals::held_during(|| {
            let mut staged = vec![];
            for (Destination { given, file }, tensor) in outputs() {
                if let Some(file) = file {
                    staged.push((stage(file, tensor).with_context(|| cannot_write(given))?, file.as_path()));
                }
            }
            commit(&mut staged.into_iter())
        })
    }
}

fn cannot_write(path: &Path) -> String {
    if is_standard(path) {
        "cannot write to standard output".into()
    } else {
        format!("cannot write {}", path.display())
    }
}

fn stream(path: &Path, tensor: &Tensor) -> Result<()> {
    if is_standard(path) { npy::write(io::stdout().lock(), tensor) } else { npy::write(File::create(path)?, tensor) }
}

fn resolve(path: &Path) -> Result<Option<PathBuf>> {
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() => bail!("it is a folder"),
        Ok(metadata) if metadata.is_file() => {
            // A rename would ignore the file's own protection.
            File::options().write(true).open(path)?;
            Ok(Some(path.canonicalize()?))
        }
        Ok(_) => Ok(None),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        Err(_) if path.is_symlink() => resolve(&path.with_file_name(path.read_link()?)),
        Err(_) => {
            let name = path.file_name().filter(|_| !path.to_string_lossy().ends_with(is_separator));
            let name = name.context("it names a folder")?;
            Ok(Some(path.with_file_name(".").canonicalize().context("its folder cannot be opened")?.join(name)))
        }
    }
}

/// A new file in the same folder, with the permissions of any new file. It is removed when dropped.
fn beside(file: &Path) -> Result<NamedTempFile> {
    let folder = file.parent().expect("a file is in a folder");
    Ok(tempfile::Builder::new().prefix(".gatherfuse").make_in(folder, |path| File::create_new(path))?)
}

fn stage(file: &Path, tensor: &Tensor) -> Result<TempPath> {
    let new = beside(file)?;
    if let Ok(old) = fs::metadata(file) {
        new.as_file().set_permissions(old.permissions())?;
    }
    npy::write(new.as_file(), tensor)?;
    Ok(new.into_temp_path())
}

/// Renames each into place. If one cannot be, those before it are undone.
fn commit(staged: &mut std::vec::IntoIter<(TempPath, &Path)>) -> Result<()> {
    let Some((new, file)) = staged.next() else { return Ok(()) };
    let may_be_undone = staged.len() > 0 && file.exists();
    let old = may_be_undone.then(|| set_aside(file)).transpose().with_context(|| cannot_write(file))?;
    let placed = new.persist(file).map_err(|failure| failure.error).with_context(|| cannot_write(file));
    let is_placed = placed.is_ok();
    let outcome = placed.and_then(|()| commit(staged));
    match old {
        _ if outcome.is_ok() => {}
        Some(old) => {
            let old = old.keep()?;
            fs::rename(&old, file)
                .with_context(|| format!("the earlier {} is now {}", file.display(), old.display()))?;
        }
        None if is_placed => fs::remove_file(file)?,
        None => {}
    }
    outcome
}

fn set_aside(file: &Path) -> Result<TempPath> {
    let old = beside(file)?.into_temp_path();
    fs::rename(file, &old)?;
    Ok(old)
}

#[cfg(test)]
mod tests {
    use gatherfuse::ndarray::array;

    use super::*;

    #[test]
    fn a_rename_that_fails_undoes_those_before_it() {
        let folder = tempfile::tempdir().unwrap();
        let files = ["existing", "new", "blocked"].map(|name| folder.path().join(name));
        fs::write(&files[0], "earlier").unwrap();
        let staged = files.iter().map(|file| (stage(file, &array![1.0].into()).unwrap(), file.as_path()));
        let mut staged = staged.collect::<Vec<_>>().into_iter();
        fs::create_dir(&files[2]).unwrap();

        assert_eq!(commit(&mut staged).unwrap_err().to_string(), cannot_write(&files[2]));
        assert_eq!(fs::read(&files[0]).unwrap(), b"earlier");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    }
}
