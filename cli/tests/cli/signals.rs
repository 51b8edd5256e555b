//! A signal during `run` has its usual effect, and leaves no temporary file.

use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};

use crate::folder::{Folder, POOL};

/// Writes 4 MB, twice.
const LARGE: &str = "run --file large.gf large --out a.npy b.npy --x g.npy";

fn with_large_kernel() -> Folder {
    let folder = Folder::new();
    let outputs = "(a: u8[4000000], b: u8[4000000]) { (a[i], b[i]) = (1, 2); }";
    folder.write("large.gf", format!("fn large(x: f32[1, 1, 1, 1]) -> {outputs}"));
    folder.write("a.npy", "earlier");
    folder
}

fn has_temporary_file(folder: &Folder) -> bool {
    folder.names().iter().any(|name| name.starts_with(".gatherfuse"))
}

fn send(child: &Child, signal: i32) {
    // SAFETY: the child has not been waited for, so the id is still its own.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

/// Starts it with this disposition of the signal, whatever the test inherited, and with this limit on a file's bytes.
fn start(mut command: Command, signal: i32, disposition: libc::sighandler_t, most_bytes: libc::rlim_t) -> Child {
    // SAFETY: these are plain system calls, which a forked child may make.
    unsafe {
        command.pre_exec(move || {
            libc::signal(signal, disposition);
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: most_bytes, rlim_max: most_bytes });
            Ok(())
        });
    }
    command.spawn().unwrap()
}

/// Sends the signal while the command is stopped with a temporary file, trying again if it was too quick.
fn interrupt(folder: &Folder, signal: i32, disposition: libc::sighandler_t) -> ExitStatus {
    for _ in 0..100 {
        let mut child = start(folder.command(LARGE), signal, disposition, libc::RLIM_INFINITY);
        while child.try_wait().unwrap().is_none() {
            if has_temporary_file(folder) {
                send(&child, libc::SIGSTOP);
                let is_caught = has_temporary_file(folder);
                if is_caught {
                    send(&child, signal);
                }
                send(&child, libc::SIGCONT);
                let status = child.wait().unwrap();
                if is_caught {
                    return status;
                }
            }
            std::thread::yield_now();
        }
    }
    panic!("no temporary file was ever seen");
}

#[test]
fn a_signal_waits_until_the_files_are_in_place() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let folder = with_large_kernel();
        assert_eq!(interrupt(&folder, signal, libc::SIG_DFL).signal(), Some(signal));
        assert!(!has_temporary_file(&folder));
        assert_eq!(folder.read("a.npy").len(), folder.read("b.npy").len());
    }
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let folder = with_large_kernel();
    assert!(interrupt(&folder, libc::SIGHUP, libc::SIG_IGN).success());
    assert_eq!(folder.load::<u8>("b.npy").0, [4_000_000]);
}

#[test]
fn a_limit_on_file_size_leaves_the_folder_as_it_was() {
    let folder = with_large_kernel();
    let before = folder.names();
    let status = start(folder.command(LARGE), libc::SIGXFSZ, libc::SIG_DFL, 1000).wait().unwrap();
    assert_eq!(status.signal(), Some(libc::SIGXFSZ));
    assert_eq!((folder.names(), folder.read("a.npy")), (before, b"earlier".to_vec()));
}

#[test]
fn a_run_that_waits_on_a_pipe_ends_at_once() {
    let folder = Folder::new();
    folder.save("x.npy", "(1, 1, 1000, 1000)", &vec![0.0; 1_000_000]);
    let before = folder.names();
    let mut command = folder.command(&format!("{POOL} --out y.npy --grad g.npy --grad-out /dev/stdout"));
    command.stdout(Stdio::piped());
    let mut child = start(command, libc::SIGTERM, libc::SIG_DFL, libc::RLIM_INFINITY);
    // The gradient is larger than a pipe holds.
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    send(&child, libc::SIGTERM);
    assert_eq!((child.wait().unwrap().signal(), folder.names()), (Some(libc::SIGTERM), before));
}
