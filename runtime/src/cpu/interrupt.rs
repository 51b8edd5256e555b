//! Ends a call early if its caller wants that. Only the calling thread asks, and the helpers learn it from a flag.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::Error;

/// The time between two questions, which may have to wait for an interpreter's lock.
const INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Interrupt<'a> {
    is_wanted: &'a dyn Fn() -> bool,
    /// A short call never reads the clock.
    next_question: Cell<Option<Instant>>,
    pub(super) is_raised: AtomicBool,
}

impl<'a> Interrupt<'a> {
    pub fn new(is_wanted: &'a dyn Fn() -> bool) -> Self {
        Interrupt { is_wanted, next_question: Cell::new(None), is_raised: AtomicBool::new(false) }
    }

    pub fn never() -> Self {
        Interrupt::new(&|| false)
    }

    pub(super) fn goes_on(&self) -> bool {
        let due = self.next_question.get();
        if !self.is_raised.load(Ordering::Relaxed) && due.is_none_or(|due| due <= Instant::now()) {
            self.is_raised.store(due.is_some() && (self.is_wanted)(), Ordering::Relaxed);
            self.next_question.set(Some(Instant::now() + INTERVAL));
        }
        !self.is_raised.load(Ordering::Relaxed)
    }

    pub(super) fn outcome(&self) -> Result<(), Error> {
        match self.is_raised.load(Ordering::Relaxed) {
            true => Err(Error::System("the call was interrupted".into())),
            false => Ok(()),
        }
    }
}
