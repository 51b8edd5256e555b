//! The side that tests link: loads the shared library, and calls its hooks.
//!
//! The copy of `driver` that is linked into a test is never run. The state that cudarc sees is in
//! the shared library, so the hooks are looked up there.

use std::cell::RefCell;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::PathBuf;
use std::sync::LazyLock;

use gatherfuse_ptx_interpreter::Profile;
use libloading::Library;

use crate::driver::{Counters, Listener};

struct Hooks {
    counters: extern "C" fn() -> Counters,
    longest_warp: extern "C" fn(u64) -> u64,
    listen: extern "C" fn(Option<Listener>),
    fail_next_module_load: extern "C" fn(),
    set_capturing: extern "C" fn(bool),
    _libraries: [Library; 2],
}

static HOOKS: LazyLock<Hooks> = LazyLock::new(|| {
    let mappings = std::fs::read_to_string("/proc/self/maps").expect("the stand-in needs Linux");
    assert!(!mappings.contains("/libcuda.so"), "the real CUDA driver was loaded before the stand-in");
    load().unwrap_or_else(|error| panic!("cannot install the stand-in driver: {error:?}"))
});

fn load() -> Result<Hooks, libloading::Error> {
    // SAFETY: the file is this crate's own build, which runs nothing when loaded. The hooks have the
    // types given in `driver::hooks`, and the library is kept for as long as they are.
    unsafe {
        let _by_path = Library::new(library_path())?;
        let _alias_by_path = Library::new(concat!(env!("OUT_DIR"), "/alias.so"))?;
        // Asking again as the runtime and cudarc will proves that both names now lead here.
        let (library, alias) = (Library::new("libcuda.so.1")?, Library::new("libcuda.so")?);
        Ok(Hooks {
            counters: *alias.get("gatherfuse_stand_in_counters")?,
            longest_warp: *library.get("gatherfuse_stand_in_longest_warp")?,
            listen: *library.get("gatherfuse_stand_in_listen")?,
            fail_next_module_load: *library.get("gatherfuse_stand_in_fail_next_module_load")?,
            set_capturing: *library.get("gatherfuse_stand_in_set_capturing")?,
            _libraries: [library, alias],
        })
    }
}

/// Makes the stand-in this process's CUDA driver, for good. It may be called any number of times.
///
/// Panics if the real driver is already loaded.
pub fn install() {
    LazyLock::force(&HOOKS);
}

/// The shared library, which Cargo builds beside the test executable. Put it in a child process's
/// `LD_PRELOAD` to install it there.
pub fn library_path() -> PathBuf {
    let executable = std::env::current_exe().expect("the test executable has a path");
    let path = executable.with_file_name(format!("{DLL_PREFIX}gatherfuse_cuda_stand_in{DLL_SUFFIX}"));
    assert!(path.exists(), "{} has not been built", path.display());
    path
}

/// What the calling thread has asked of the driver so far. Subtract two readings to measure a span.
pub fn counters() -> Counters {
    (HOOKS.counters)()
}

/// The instructions along the longest warp of each of the calling thread's launches since a reading of its counters.
pub fn longest_warps_since(earlier: Counters) -> Vec<u64> {
    (earlier.launches..counters().launches).map(|launch| (HOOKS.longest_warp)(launch)).collect()
}

/// The name and the profile of each launch that `work` makes on this thread.
pub fn profiles(work: impl FnOnce()) -> Vec<(String, Profile)> {
    thread_local! {
        static HEARD: RefCell<Vec<(String, Profile)>> = RefCell::default();
    }
    unsafe extern "C" fn hear(name: *const u8, length: usize, profile: Profile) {
        // SAFETY: the driver gives the parts of a string.
        let name = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(name, length) });
        HEARD.with_borrow_mut(|heard| heard.push((name.into(), profile)));
    }
    (HOOKS.listen)(Some(hear));
    work();
    (HOOKS.listen)(None);
    HEARD.take()
}

/// Makes the calling thread's next module load fail, with [`crate::FORCED_FAILURE_LOG`] as its log.
pub fn fail_next_module_load() {
    (HOOKS.fail_next_module_load)();
}

/// Makes every stream tell the calling thread that it is being captured, or not. Launches still run at once, but calls
/// that would spoil a capture fail, unless the thread's capture mode is relaxed.
pub fn set_capturing(is_capturing: bool) {
    (HOOKS.set_capturing)(is_capturing);
}
