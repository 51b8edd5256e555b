//! `run` writes all of its files or none.

use std::fs;

use crate::folder::{Folder, POOL};

#[test]
fn a_second_output_that_fails_keeps_the_first_as_it_was() {
    let folder = Folder::new();
    folder.write("y.npy", "earlier");
    fs::create_dir(folder.path("sub")).unwrap();
    for (rest, cause) in [
        (
            "--grad x.npy --grad-out dx.npy",
            "roi_align_backward: `grad` has shape [1, 1, 4, 4], but must be [K, C, PH, PW]",
        ),
        ("--grad g.npy --grad-out missing/dx.npy", "cannot write missing/dx.npy: its folder cannot be opened: "),
        ("--grad g.npy --grad-out sub", "cannot write sub: it is a folder\n"),
        ("--grad g.npy --grad-out new/", "cannot write new/: it names a folder\n"),
        (
            "--grad g.npy --grad-out sub/../y.npy",
            "two outputs would be written to sub/../y.npy; give each its own path\n",
        ),
    ] {
        folder.fails(&format!("{POOL} --out y.npy {rest}"), cause);
        assert_eq!(folder.read("y.npy"), b"earlier");
    }
    folder.fails(&format!("{POOL} --out new.npy --grad g.npy --grad-out ./new.npy"), "two outputs would be written");
}

#[test]
fn replacing_files_leaves_nothing_else_behind() {
    let folder = Folder::new();
    let before = folder.names();
    folder.succeeds(&format!("{POOL} --out r.npy --grad g.npy --grad-out x.npy"));
    assert_eq!((folder.names(), folder.load::<f32>("r.npy").1), (before, vec![1.5]));
    assert_eq!(folder.load::<f32>("x.npy").1.iter().sum::<f32>(), 4.0);
}

#[cfg(unix)]
#[test]
fn permissions_and_links_are_as_after_an_ordinary_write() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = Folder::new();
    let mode = |name| fs::metadata(folder.path(name)).unwrap().permissions().mode() & 0o777;
    folder.write("target.npy", "earlier");
    fs::set_permissions(folder.path("target.npy"), fs::Permissions::from_mode(0o640)).unwrap();
    symlink("target.npy", folder.path("link.npy")).unwrap();
    folder.succeeds(&format!("{POOL} --out link.npy --grad g.npy --grad-out dx.npy"));
    assert_eq!((mode("target.npy"), mode("dx.npy")), (0o640, mode("x.npy")));
    assert_eq!(folder.load::<f32>("target.npy").1, [1.5]);
}

#[cfg(unix)]
#[test]
fn a_pipe_is_written_to_and_not_replaced() {
    let folder = Folder::new();
    let output = folder.command(&format!("{POOL} --out /dev/stdout")).output().unwrap();
    assert_eq!(npyz::NpyFile::new(&*output.stdout).unwrap().into_vec::<f32>().unwrap(), [1.5]);
}
