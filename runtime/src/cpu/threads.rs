//! Shares the tasks of a launch among threads.
//!
//! Each worker starts on a run of neighbouring tasks, which share tables and pages, and then helps with the others'.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::Error;

/// How long the caller stays awake for the helpers' last tasks. Being woken is slow beside a short launch.
const PATIENCE: Duration = Duration::from_micros(200);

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

    /// Calls `body` once for each task, with the worker's number, the task, and the last task of that worker.
    pub fn run(&self, tasks: usize, workers: usize, body: impl Fn(usize, usize, Option<usize>) + Sync) {
        let workers = workers.min(tasks);
        let Some(pool) = self.0.as_ref().filter(|_| workers > 1) else {
            return (0..tasks).for_each(|task| body(0, task, task.checked_sub(1)));
        };
        let start = |worker: usize| tasks * worker / workers;
        let cursors: Vec<_> = (0..workers).map(|worker| AtomicUsize::new(start(worker))).collect();
        let work = &|worker: usize| {
            let mut previous = None;
            for owner in (worker..workers).chain(0..worker) {
                let next =
                    || Some(cursors[owner].fetch_add(1, Ordering::Relaxed)).filter(|&task| task < start(owner + 1));
                while let Some(task) = next() {
                    body(worker, task, previous.replace(task));
                }
            }
        };
        let busy = &AtomicUsize::new(workers - 1);
        pool.in_place_scope(|scope| {
            for worker in 1..workers {
                scope.spawn(move |_| {
                    work(worker);
                    busy.fetch_sub(1, Ordering::Relaxed);
                });
            }
            work(0);
            let finished = Instant::now();
            while busy.load(Ordering::Relaxed) > 0 && finished.elapsed() < PATIENCE {
                std::thread::yield_now();
            }
        });
    }
}
