//! Shares the tasks of a launch among threads.
//!
//! Each worker starts on a run of neighbouring tasks, which share tables and pages, and then helps with the others'.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::Interrupt;
use crate::Error;

/// How long the caller stays awake for the helpers' last tasks. Being woken is slow beside a short launch.
const PATIENCE: Duration = Duration::from_micros(200);
/// After that it sleeps, but looks this often for an interrupt.
const NAP: Duration = Duration::from_millis(20);

pub(super) type Tasks<'a> = &'a mut dyn Iterator<Item = usize>;

/// The largest pool so far, and the process that started it.
static POOL: Mutex<Option<(u32, Arc<ThreadPool>)>> = Mutex::new(None);

/// The calling thread, and helpers if it needs any.
pub(super) struct Team(Option<Arc<ThreadPool>>);

impl Team {
    pub fn new(workers: usize) -> Result<Team, Error> {
        if workers <= 1 {
            return Ok(Team(None));
        }
        let (mut slot, process) = (POOL.lock().unwrap_or_else(PoisonError::into_inner), std::process::id());
        // A forked child inherits the pool but not its threads, so it can neither use nor stop it.
        std::mem::forget(slot.take_if(|(owner, _)| *owner != process));
        if slot.as_ref().is_none_or(|(_, pool)| pool.current_num_threads() < workers - 1) {
            let builder =
                ThreadPoolBuilder::new().num_threads(workers - 1).thread_name(|number| format!("gatherfuse-{number}"));
            let pool =
                builder.build().map_err(|error| Error::System(format!("cannot start {workers} threads: {error}")))?;
            *slot = Some((process, Arc::new(pool)));
        }
        Ok(Team(slot.as_ref().map(|(_, pool)| pool.clone())))
    }

    /// Calls `body` on each worker with its number, its tasks, and what tells whether to go on.
    pub fn run(
        &self,
        tasks: usize,
        workers: usize,
        interrupt: &Interrupt,
        body: impl Fn(usize, Tasks, &dyn Fn() -> bool) + Sync,
    ) {
        let workers = workers.min(tasks);
        let Some(pool) = self.0.as_ref().filter(|_| workers > 1) else {
            return body(0, &mut (0..tasks), &|| interrupt.goes_on());
        };
        let start = |worker: usize| tasks * worker / workers;
        let cursors: Vec<_> = (0..workers).map(|worker| AtomicUsize::new(start(worker))).collect();
        let work = &|worker: usize, goes_on: &dyn Fn() -> bool| {
            let cursors = &cursors;
            let left_by = |owner: usize| {
                std::iter::repeat_with(move || cursors[owner].fetch_add(1, Ordering::Relaxed))
                    .take_while(move |&task| task < start(owner + 1))
            };
            body(worker, &mut (worker..workers).chain(0..worker).flat_map(left_by), goes_on);
        };
        let (busy, caller, is_raised) = (&AtomicUsize::new(workers - 1), &std::thread::current(), &interrupt.is_raised);
        pool.in_place_scope(|scope| {
            for worker in 1..workers {
                scope.spawn(move |_| {
                    work(worker, &|| !is_raised.load(Ordering::Relaxed));
                    if busy.fetch_sub(1, Ordering::Relaxed) == 1 {
                        caller.unpark();
                    }
                });
            }
            work(0, &|| interrupt.goes_on());
            let finished = Instant::now();
            while busy.load(Ordering::Relaxed) > 0 {
                if finished.elapsed() < PATIENCE {
                    std::thread::yield_now();
                } else {
                    std::thread::park_timeout(NAP);
                    interrupt.goes_on();
                }
            }
        });
    }
}
