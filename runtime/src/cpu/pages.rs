//! Fresh pages. Faulting them in 4 KiB at a time can take longer than the kernel that fills them.

use std::ops::Range;

const PAGE: usize = 4 << 10;
const HUGE_PAGE: usize = 2 << 20;
/// What one thread faults in at once.
const PIECE: usize = 256 << 10;

/// An allocation of this size is a mapping of its own, whatever glibc has seen before.
const MAPPED: usize = 32 << 20;

/// The huge pages that lie within some memory, or within the rest of its last small page.
fn interior(memory: &Range<usize>) -> Range<usize> {
    memory.start.next_multiple_of(HUGE_PAGE)..memory.end.next_multiple_of(PAGE) / HUGE_PAGE * HUGE_PAGE
}

/// Has `allocate` give the address of so many `bytes`, and asks for huge pages there.
///
/// Only whole ones can be had, and the small pages at a tensor's ends take as long as 20 huge ones. Linux puts a mapping
/// at the top of a gap, so that gap is narrowed meanwhile to end where a huge page does.
pub(crate) fn in_huge_pages<E>(bytes: usize, allocate: impl FnOnce() -> Result<usize, E>) -> Result<usize, E> {
    // An allocator's header takes one more page.
    let _filler = (bytes >= MAPPED).then(|| system::Filler::above(bytes.saturating_add(PAGE)));
    let address = allocate()?;
    let inner = interior(&(address..address + bytes));
    if !inner.is_empty() {
        system::advise_huge_pages(inner);
    }
    Ok(address)
}

/// The pieces of a large output that no huge page can cover, and that have no pages yet. To [`populate`] them takes
/// half the time of their faults. A smaller output is mostly memory that the allocator has used before.
pub(super) fn absent_ends(output: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let inner = interior(&output);
    let ends = [output.start.next_multiple_of(PAGE)..inner.start, inner.end..inner.end.max(output.end / PAGE * PAGE)];
    ends.into_iter().filter(move |_| output.len() >= 2 * HUGE_PAGE).flat_map(|end| {
        let mut residence = [1; HUGE_PAGE / PAGE];
        system::find_resident(&end, &mut residence);
        let starts = end.clone().step_by(PIECE).filter(move |start| residence[(start - end.start) / PAGE] & 1 == 0);
        starts.map(move |start| start..end.end.min(start + PIECE))
    })
}

pub(super) use system::populate;

/// A refusal only costs time.
#[cfg(target_os = "linux")]
mod system {
    use std::ops::Range;
    use std::ptr::{null_mut, without_provenance_mut};

    use super::{HUGE_PAGE, PAGE};

    /// Addresses that are taken until it is dropped, and have no memory.
    pub struct Filler(Range<usize>);

    impl Filler {
        /// Those past the last huge page of the place where a mapping of `length` would go.
        pub fn above(length: usize) -> Option<Filler> {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            // SAFETY: it takes addresses that nothing uses.
            let start = unsafe { libc::mmap(null_mut(), length, libc::PROT_NONE, flags, -1, 0) };
            (start != libc::MAP_FAILED).then(|| {
                let end = (start.addr() + length).next_multiple_of(PAGE);
                drop(Filler(start.addr()..end / HUGE_PAGE * HUGE_PAGE));
                Filler(end / HUGE_PAGE * HUGE_PAGE..end)
            })
        }
    }

    impl Drop for Filler {
        fn drop(&mut self) {
            // SAFETY: the addresses are its own. If there are none, this does nothing.
            unsafe { libc::munmap(without_provenance_mut(self.0.start), self.0.len()) };
        }
    }

    pub fn advise_huge_pages(memory: Range<usize>) {
        // SAFETY: this advice changes no contents.
        unsafe { libc::madvise(without_provenance_mut(memory.start), memory.len(), libc::MADV_HUGEPAGE) };
    }

    pub fn populate(memory: Range<usize>) {
        // SAFETY: nor does this.
        unsafe { libc::madvise(without_provenance_mut(memory.start), memory.len(), libc::MADV_POPULATE_WRITE) };
    }

    pub fn find_resident(memory: &Range<usize>, residence: &mut [u8; HUGE_PAGE / PAGE]) {
        let length = memory.len().min(HUGE_PAGE);
        // SAFETY: it writes a byte for each page, and no system has smaller ones than `PAGE`.
        unsafe { libc::mincore(without_provenance_mut(memory.start), length, residence.as_mut_ptr()) };
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::ops::Range;

    pub struct Filler;

    impl Filler {
        pub fn above(_: usize) -> Option<Filler> {
            None
        }
    }

    pub fn advise_huge_pages(_: Range<usize>) {}

    pub fn populate(_: Range<usize>) {}

    pub fn find_resident(_: &Range<usize>, _: &mut [u8]) {}
}

#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
mod tests {
    use super::{HUGE_PAGE, MAPPED, PAGE, absent_ends};

    #[test]
    #[cfg(target_env = "gnu")]
    fn large_allocations_end_where_a_huge_page_does() {
        let all = Vec::from_iter((1..=16).map(|odd| crate::cpu::reserve::<u8>(MAPPED + odd * 77_777, "it").unwrap()));
        let ends = all.iter().map(|memory| (memory.as_ptr().addr() + memory.capacity()).next_multiple_of(PAGE));
        // Another thread may take a gap first, and a gap may be too short once it is narrowed.
        assert!(ends.filter(|end| end % HUGE_PAGE == 0).count() >= 12);
    }

    #[test]
    fn only_the_untouched_pages_outside_huge_ones_are_absent() {
        // No allocator keeps so much for reuse.
        let mut memory = Vec::<u8>::with_capacity(64 * HUGE_PAGE);
        let first = memory.as_ptr().addr().next_multiple_of(HUGE_PAGE) + 2 * HUGE_PAGE;
        let output = first - 70 * PAGE - 9..first + 3 * HUGE_PAGE + 3 * PAGE + 9;
        let tail = first + 3 * HUGE_PAGE..first + 3 * HUGE_PAGE + 3 * PAGE;
        let head = [first - 70 * PAGE..first - 6 * PAGE, first - 6 * PAGE..first];
        assert_eq!(Vec::from_iter(absent_ends(output.clone())), [&head[..], std::slice::from_ref(&tail)].concat());
        let touched = tail.start - memory.as_ptr().addr();
        std::hint::black_box(memory.spare_capacity_mut()[touched].write(1));
        assert_eq!(Vec::from_iter(absent_ends(output)), head);
        assert_eq!(absent_ends(first - PAGE..first + HUGE_PAGE).count(), 0);
        assert_eq!(absent_ends(first..first + 3 * HUGE_PAGE - PAGE + 64).count(), 0);
    }
}
