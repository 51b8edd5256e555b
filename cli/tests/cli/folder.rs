//! A temporary folder in which to run the command, and .npy files made and read byte by byte.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

/// Pools `r.npy` from `x.npy` into one bin.
pub const POOL: &str = "run roi_align --input x.npy --rois r.npy --output-size 1,1";

/// The folder, and a library to load into the command first.
pub struct Folder(TempDir, Option<PathBuf>);

impl Folder {
    /// It holds `x.npy`, a 4 x 4 map with x[y, x] = x; `r.npy`, the box (1, 1, 2, 2); `g.npy`, a gradient of 4; and
    /// the kernels of `kernels.gf`.
    pub fn new() -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap(), None);
        folder.save("x.npy", "(1, 1, 4, 4)", &[0.0, 1.0, 2.0, 3.0].repeat(4));
        folder.save("r.npy", "(1, 5)", &[0.0, 1.0, 1.0, 2.0, 2.0]);
        folder.save("g.npy", "(1, 1, 1, 1)", &[4.0]);
        folder.write("kernels.gf", include_str!("kernels.gf"));
        folder
    }

    #[cfg(target_os = "linux")]
    pub fn preloading(self, library: PathBuf) -> Folder {
        Folder(self.0, Some(library))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn save(&self, name: &str, shape: &str, values: &[f32]) {
        self.write(name, npy("<f4", shape, values.iter().flat_map(|value| value.to_le_bytes())));
    }

    /// The shape and elements of a file that holds `T`.
    pub fn load<T: npyz::Deserialize>(&self, name: &str) -> (Vec<u64>, Vec<T>) {
        let file = npyz::NpyFile::new(fs::File::open(self.path(name)).unwrap()).unwrap();
        (file.shape().to_vec(), file.into_vec().unwrap())
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gatherfuse"));
        command.args(words.split_whitespace()).current_dir(&self.0).env("COLUMNS", "200").env("NO_COLOR", "1");
        command.envs(self.1.iter().map(|library| ("LD_PRELOAD", library)));
        command
    }

    /// Gives standard output.
    #[track_caller]
    pub fn succeeds(&self, words: &str) -> String {
        let output = self.command(words).output().unwrap();
        assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""), "{words}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Requires the error to start with `cause`, and no file to appear or vanish.
    #[track_caller]
    pub fn fails(&self, words: &str, cause: &str) {
        let (before, output) = (self.names(), self.command(words).output().unwrap());
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.starts_with(&format!("error: {cause}")), "{words}\nexpected: {cause}\nfound: {message}");
        assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{output:?}");
        assert_eq!(self.names(), before);
    }
}

/// A row-major file of format 1.
pub fn npy(descr: &str, shape: &str, data: impl IntoIterator<Item = u8>) -> Vec<u8> {
    npy_with_header(1, &format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}"), data)
}

pub fn npy_with_header(version: u8, header: &str, data: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let length = &(header.len() as u32 + 1).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), b"\n"].concat().into_iter().chain(data).collect()
}
