//! Which shared-memory accesses of a block happen before which.
//!
//! A block barrier orders everything before it. Within the stretch since the last one, different
//! warps are never ordered, and the lanes of a warp are ordered by `bar.warp.sync`, directly or
//! through other lanes: a vector clock for each thread tracks that. Shuffles, votes, fences and
//! atomics order nothing. So a race is found whichever schedule the seed picks.

use crate::kernel::WARP_SIZE;
use crate::semantics::warp::lanes;

/// Rises at every barrier of either kind, throughout a launch.
pub(super) type Time = u64;

/// The threads that made one kind of access to one cell since the last block barrier.
#[derive(Clone, Copy, Default)]
pub(super) struct Accessors {
    pub time: Time,
    /// The lanes of `warp` that made the access at `time`.
    lanes: u32,
    warp: u16,
    /// A thread of any other warp. One is enough, since nothing but a block barrier orders it.
    outsider: Option<u16>,
    /// An index in `Order::earlier`: lanes of `warp` whose earlier accesses still matter.
    earlier: Option<u32>,
}

pub(super) struct Order {
    now: Time,
    last_block_barrier: Time,
    /// For each warp, the time that its accesses are stamped with.
    warp_times: Vec<Time>,
    /// For each thread and each lane of its warp: that lane's accesses before this time are ordered.
    horizons: Vec<[Time; WARP_SIZE]>,
    /// Only barriers with partial masks put anything here.
    earlier: Vec<Accessors>,
}

impl Order {
    pub fn new(thread_count: usize) -> Order {
        Order {
            now: 0,
            last_block_barrier: 0,
            warp_times: vec![0; thread_count.div_ceil(WARP_SIZE)],
            horizons: vec![[0; WARP_SIZE]; thread_count],
            earlier: Vec::new(),
        }
    }

    pub fn pass_block_barrier(&mut self) -> Time {
        self.now += 1;
        self.last_block_barrier = self.now;
        self.warp_times.fill(self.now);
        self.earlier.clear();
        self.now
    }

    pub fn pass_warp_barrier(&mut self, warp: usize, mask: u32) {
        self.now += 1;
        self.warp_times[warp] = self.now;
        let horizons = &mut self.horizons[warp * WARP_SIZE..];
        let mut merged = [self.now; WARP_SIZE];
        for absent in lanes(!mask) {
            merged[absent] = lanes(mask).fold(0, |latest, lane| horizons[lane][absent].max(latest));
        }
        for lane in lanes(mask) {
            horizons[lane] = merged;
        }
    }

    /// One of the accessors whose access does not happen before what `thread` does now.
    #[inline]
    pub fn unordered(&self, accessors: &Accessors, thread: usize) -> Option<usize> {
        if accessors.time < self.last_block_barrier {
            return None;
        }
        let first = usize::from(accessors.warp) * WARP_SIZE;
        if usize::from(accessors.warp) != thread / WARP_SIZE {
            return Some(first + accessors.lanes.trailing_zeros() as usize);
        }
        let older = |group: &&Accessors| group.earlier.map(|index| &self.earlier[index as usize]);
        accessors.outsider.map(usize::from).or_else(|| {
            std::iter::successors(Some(accessors), older)
                .find_map(|group| lanes(self.unordered_lanes(group, thread)).next())
                .map(|lane| first + lane)
        })
    }

    fn unordered_lanes(&self, group: &Accessors, thread: usize) -> u32 {
        lanes(group.lanes & !(1 << (thread % WARP_SIZE)))
            .filter(|&lane| group.time >= self.horizons[thread][lane])
            .fold(0, |mask, lane| mask | 1 << lane)
    }

    #[inline]
    pub fn record(&mut self, accessors: &mut Accessors, thread: usize) {
        let (warp, own_lane) = (thread / WARP_SIZE, 1 << (thread % WARP_SIZE));
        let time = self.warp_times[warp];
        if accessors.time < self.last_block_barrier {
            *accessors = Accessors { time, lanes: own_lane, warp: warp as u16, outsider: None, earlier: None };
        } else if usize::from(accessors.warp) != warp {
            accessors.outsider = Some(thread as u16);
        } else if accessors.time == time {
            accessors.lanes |= own_lane;
        } else {
            // Accesses that happen before this one can be forgotten: whatever races with them
            // races with it too.
            let lanes = self.unordered_lanes(accessors, thread);
            if lanes != 0 {
                self.earlier.push(Accessors { lanes, ..*accessors });
                accessors.earlier = Some(self.earlier.len() as u32 - 1);
            }
            accessors.time = time;
            accessors.lanes = own_lane;
        }
    }
}
