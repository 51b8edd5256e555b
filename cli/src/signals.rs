//! Holds back the signals that would end the process, while it has files to clear away.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

const SIGNALS: &[c_int] = &[
    libc::SIGINT,
    libc::SIGTERM,
    #[cfg(unix)]
    libc::SIGHUP,
    #[cfg(unix)]
    libc::SIGQUIT,
    #[cfg(unix)]
    libc::SIGXCPU,
    #[cfg(unix)]
    libc::SIGXFSZ,
];

static ARRIVED: [AtomicBool; SIGNALS.len()] = [const { AtomicBool::new(false) }; SIGNALS.len()];

extern "C" fn note(signal: c_int) {
    if let Some(position) = SIGNALS.iter().position(|&held| held == signal) {
        ARRIVED[position].store(true, Ordering::SeqCst);
    }
}

/// A signal that arrives during `work` has its usual effect afterwards, which under `nohup` may be none.
pub fn held_during<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: `note` only stores to an atomic, which a handler may do.
    let hold = |&signal: &c_int| unsafe { libc::signal(signal, note as extern "C" fn(c_int) as libc::sighandler_t) };
    let earlier: Vec<_> = SIGNALS.iter().map(hold).collect();
    let outcome = work();
    for ((&signal, earlier), arrived) in SIGNALS.iter().zip(earlier).zip(&ARRIVED) {
        // SAFETY: this restores what the process started with, as nothing else handles these signals.
        unsafe {
            libc::signal(signal, earlier);
            if arrived.swap(false, Ordering::SeqCst) {
                libc::raise(signal);
            }
        }
    }
    outcome
}
