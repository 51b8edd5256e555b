//! Memory that faults when it is overrun, and a last word for when it does.

use std::sync::{Mutex, Once};

/// Bytes that start right after a page that may not be touched, or end right before one.
pub struct Guarded {
    mapping: *mut u8,
    mapped: usize,
    start: usize,
    length: usize,
}

impl Guarded {
    pub fn new(length: usize, is_at_end: bool) -> Guarded {
        // SAFETY: these calls touch only the new mapping.
        unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let (open, flags) = (length.next_multiple_of(page), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            let mapping = libc::mmap(std::ptr::null_mut(), open + 2 * page, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            assert_eq!(libc::mprotect(mapping.byte_add(page), open, libc::PROT_READ | libc::PROT_WRITE), 0);
            let start = if is_at_end { page + open - length } else { page };
            Guarded { mapping: mapping.cast(), mapped: open + 2 * page, start, length }
        }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: these lie in the open pages, which start as zeros.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.add(self.start), self.length) }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the mapping any more.
        unsafe { libc::munmap(self.mapping.cast(), self.mapped) };
    }
}

static LAST_WORDS: Mutex<String> = Mutex::new(String::new());

/// Sets what goes to the standard error, past the test harness's capture, if any thread faults or aborts.
pub fn set_last_words(words: String) {
    static INSTALL: Once = Once::new();
    *LAST_WORDS.lock().unwrap() = words;
    INSTALL.call_once(|| {
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT] {
            // SAFETY: zeros are a valid action, and the handler neither allocates nor waits.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                action.sa_sigaction = say_last_words as *const () as usize;
                action.sa_flags = libc::SA_ONSTACK | libc::SA_RESETHAND;
                assert_eq!(libc::sigaction(signal, &action, std::ptr::null_mut()), 0);
            }
        }
    });
}

extern "C" fn say_last_words(signal: libc::c_int) {
    if let Ok(words) = LAST_WORDS.try_lock() {
        // SAFETY: the bytes are a string's.
        unsafe { libc::write(libc::STDERR_FILENO, words.as_ptr().cast(), words.len()) };
    }
    // SAFETY: the action is the default again, so this ends the process.
    unsafe { libc::raise(signal) };
}
