//! Which lane a shuffle reads, and what a vote returns.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ShuffleMode {
    Index,
    Up,
    Down,
    Butterfly,
}

impl ShuffleMode {
    /// The lane that `lane` reads, or `None` if that is out of range and it keeps its own value.
    /// `bounds` has the limit in bits 0 to 4, and in bits 8 to 12 the lane bits that pick a segment.
    pub fn source(self, lane: usize, operand: u64, bounds: u64) -> Option<usize> {
        let operand = operand as usize & 31;
        let segment_bits = bounds as usize >> 8 & 31;
        let within_segment = |other: usize| lane & segment_bits | other & !segment_bits;
        let limit = within_segment(bounds as usize & 31);
        let source = match self {
            Self::Up => return lane.checked_sub(operand).filter(|&source| source >= limit),
            Self::Down => lane + operand,
            Self::Butterfly => lane ^ operand,
            Self::Index => within_segment(operand),
        };
        (source <= limit).then_some(source)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VoteMode {
    Ballot,
    Any,
    All,
}

impl VoteMode {
    pub fn outcome(self, ballot: u32, mask: u32) -> u64 {
        match self {
            Self::Ballot => ballot.into(),
            Self::Any => (ballot != 0).into(),
            Self::All => (ballot == mask).into(),
        }
    }
}

/// The lanes in a mask, lowest first.
pub(crate) fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lane)
    })
}
