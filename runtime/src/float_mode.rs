//! Gives a call the default floating-point mode, whatever its thread had: denormals kept, and rounding to nearest.
//!
//! Helper threads are started within a call, so they inherit that mode, and nothing else runs on them.

/// The thread's own mode comes back when this is dropped.
pub(crate) struct DefaultFloatMode(control::Word);

impl DefaultFloatMode {
    pub fn enter() -> Self {
        let own = control::read();
        if own & !control::FLAGS != control::DEFAULT {
            control::write(control::DEFAULT);
        }
        DefaultFloatMode(own)
    }
}

impl Drop for DefaultFloatMode {
    fn drop(&mut self) {
        if self.0 & !control::FLAGS != control::DEFAULT {
            control::write(self.0);
        }
    }
}

/// MXCSR.
#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub type Word = u32;
    pub const DEFAULT: Word = 0x1f80;
    /// The exceptions that have been raised, which change no result.
    pub const FLAGS: Word = 0x3f;

    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: it writes only `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: the word is the mode that Rust assumes, or the one that the caller already had.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

/// FPCR.
#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub type Word = u64;
    pub const DEFAULT: Word = 0;
    pub const FLAGS: Word = 0;

    pub fn read() -> Word {
        let word;
        // SAFETY: it writes only `word`.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: the word is the mode that Rust assumes, or the one that the caller already had.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack, preserves_flags)) };
    }
}

/// Elsewhere PyTorch cannot change the mode.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub type Word = u8;
    pub const DEFAULT: Word = 0;
    pub const FLAGS: Word = 0;

    pub fn read() -> Word {
        DEFAULT
    }

    pub fn write(_: Word) {}
}
