//! A program that is ready to run. With a [`Bound`](crate::bound::Bound), it is all that an executor takes.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use gatherfuse_codegen::cpu;
use gatherfuse_ir::ValueId;
use gatherfuse_schedule::{Prepared, Program};

use crate::cache::Cache;
use crate::{Error, cuda};

/// One variant's loop nests, and their code once a call has needed it.
pub(crate) struct Executable {
    /// The graph that gives the shapes and names of its values.
    pub prepared: Arc<Prepared>,
    pub program: Program,
    /// The intermediates that live in the workspace, each with the steps of the program that need it there.
    pub stages: Vec<(ValueId, RangeInclusive<usize>)>,
    pub cpu: Cache<(), cpu::Module>,
    /// By device.
    pub cuda: Cache<usize, cuda::Module>,
    compilations: Arc<AtomicUsize>,
}

impl Executable {
    pub fn new(prepared: Arc<Prepared>, program: Program, compilations: Arc<AtomicUsize>) -> Executable {
        let lifetimes = program.lifetimes();
        // The unfused mode is the baseline that keeps every `let` to the end.
        let lifetime = |id| if prepared.is_fused { lifetimes.get(&id).cloned() } else { Some(0..=usize::MAX) };
        let stages = prepared.stored().filter_map(|id| Some((id, lifetime(id)?))).collect();
        Executable { prepared, program, stages, cpu: Cache::default(), cuda: Cache::default(), compilations }
    }

    pub fn name(&self) -> &str {
        &self.prepared.graph.signature.name
    }

    /// Counts a compilation, if it succeeded.
    pub fn counted<T>(&self, compiled: Result<T, Error>) -> Result<T, Error> {
        compiled.inspect(|_| _ = self.compilations.fetch_add(1, Ordering::Relaxed))
    }
}
