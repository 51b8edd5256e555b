//! Global memory: allocations that lie far apart and know which of their bytes were written.
//!
//! The bytes live in relaxed atomics, so launches on several host threads may share an allocation.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};

/// What the host reads from a byte that was never written: NaN in every float type, and -1.
pub const UNINITIALISED_BYTE: u8 = 0xff;

const ALIGNMENT: usize = 256;
/// No 32-bit offset reaches from one allocation to the next.
const GAP: u64 = 1 << 36;

/// Device addresses start above all host addresses, and are never used twice.
const FIRST_DEVICE_ADDRESS: u64 = 1 << 57;
static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(FIRST_DEVICE_ADDRESS);

pub struct Allocation {
    address: u64,
    size: usize,
    /// Words of padding at the front of `words`.
    first_word: usize,
    words: Box<[AtomicU32]>,
    /// For each word, a bit for each byte that was written.
    written: Box<[AtomicU8]>,
}

impl Allocation {
    /// Uninitialised device memory, aligned to 256 bytes.
    pub fn new(size: usize) -> Arc<Allocation> {
        let span = (size as u64).next_multiple_of(GAP) + GAP;
        Arc::new(Allocation {
            address: NEXT_ADDRESS.fetch_add(span, Relaxed) + ALIGNMENT as u64,
            size,
            first_word: 0,
            words: bytemuck::zeroed_slice_box(size.div_ceil(4)),
            written: bytemuck::zeroed_slice_box(size.div_ceil(4)),
        })
    }

    /// Memory whose address is also a host pointer to its bytes. Writes through that pointer
    /// cannot be tracked, so it counts as written, and starts full of [`UNINITIALISED_BYTE`].
    pub fn host_mapped(size: usize) -> Arc<Allocation> {
        let filler = u32::from_ne_bytes([UNINITIALISED_BYTE; 4]);
        let word_count = (size + 2 * ALIGNMENT) / 4;
        let words: Box<[_]> = (0..word_count).map(|_| AtomicU32::new(filler)).collect();
        let start = words.as_ptr().expose_provenance();
        let address = start.next_multiple_of(ALIGNMENT);
        Arc::new(Allocation {
            address: address as u64,
            size,
            first_word: (address - start) / 4,
            words,
            written: (0..word_count).map(|_| AtomicU8::new(0xf)).collect(),
        })
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn is_host_mapped(&self) -> bool {
        self.address < FIRST_DEVICE_ADDRESS
    }

    /// Panics if the range is not inside the allocation, as do `read` and `copy_from`.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.assert_inside(offset, bytes.len());
        let head = (offset.wrapping_neg() % 4).min(bytes.len());
        let (words, tail) = bytes[head..].as_chunks::<4>();
        for (index, word) in words.iter().enumerate() {
            self.store(offset + head + 4 * index, 4, u32::from_le_bytes(*word).into());
        }
        for index in (0..head).chain(bytes.len() - tail.len()..bytes.len()) {
            self.store(offset + index, 1, bytes[index].into());
        }
    }

    /// Bytes that were never written come back as [`UNINITIALISED_BYTE`].
    pub fn read(&self, offset: usize, size: usize) -> Vec<u8> {
        self.assert_inside(offset, size);
        let byte = |offset| self.load(offset, 1).map_or(UNINITIALISED_BYTE, |byte| byte as u8);
        (offset..offset + size).map(byte).collect()
    }

    /// Bytes that were never written in the source become uninitialised here.
    pub fn copy_from(&self, offset: usize, source: &Allocation, source_offset: usize, size: usize) {
        self.write(offset, &source.read(source_offset, size));
        if self.is_host_mapped() {
            return;
        }
        for index in (0..size).filter(|index| source.load(source_offset + index, 1).is_none()) {
            let byte = offset + index;
            self.written[byte / 4].fetch_and(!(1 << (byte % 4)), Relaxed);
        }
    }

    fn assert_inside(&self, offset: usize, size: usize) {
        assert!(offset <= self.size && size <= self.size - offset, "range outside the allocation");
    }

    /// Reads an aligned value, extended with zeros, unless a byte of it was never written.
    #[inline]
    pub(crate) fn load(&self, offset: usize, size: usize) -> Option<u64> {
        let word = |offset: usize, size: usize| {
            let (index, byte) = (self.first_word + offset / 4, offset % 4);
            let needed = ((1 << size) - 1) << byte;
            let value = u64::from(self.words[index].load(Relaxed)) >> (8 * byte);
            (self.written[index].load(Relaxed) & needed == needed).then_some(value & ((1 << (8 * size)) - 1))
        };
        match size {
            8 => Some(word(offset, 4)? | word(offset + 4, 4)? << 32),
            _ => word(offset, size),
        }
    }

    /// Writes the low `size` bytes of `value` at an aligned offset.
    #[inline]
    pub(crate) fn store(&self, offset: usize, size: usize, value: u64) {
        let (index, byte) = (self.first_word + offset / 4, offset % 4);
        if size >= 4 {
            for part in 0..size / 4 {
                self.words[index + part].store((value >> (32 * part)) as u32, Relaxed);
                self.written[index + part].store(0xf, Relaxed);
            }
        } else {
            let mask = ((1 << (8 * size)) - 1) << (8 * byte);
            self.words[index].fetch_and(!mask, Relaxed);
            self.words[index].fetch_or((value as u32) << (8 * byte) & mask, Relaxed);
            self.written[index].fetch_or(((1 << size) - 1) << byte, Relaxed);
        }
    }
}

/// The allocations that a launch may touch. A clone shares their bytes and keeps them alive.
#[derive(Clone, Default)]
pub struct GlobalMemory {
    /// Sorted by address, which is repeated here to keep the search in one array.
    allocations: Vec<(u64, Arc<Allocation>)>,
}

impl GlobalMemory {
    pub const fn new() -> GlobalMemory {
        GlobalMemory { allocations: Vec::new() }
    }

    pub fn insert(&mut self, allocation: Arc<Allocation>) {
        let index = self.count_up_to(allocation.address);
        self.allocations.insert(index, (allocation.address, allocation));
    }

    /// Takes out the allocation that starts at `address`.
    pub fn remove(&mut self, address: u64) -> Option<Arc<Allocation>> {
        let index = self.allocations.binary_search_by_key(&address, |entry| entry.0).ok()?;
        Some(self.allocations.remove(index).1)
    }

    /// The allocation that holds the whole range, and the range's offset in it.
    #[inline]
    pub fn find(&self, address: u64, size: usize) -> Option<(&Arc<Allocation>, usize)> {
        let (start, allocation) = &self.allocations[self.count_up_to(address).checked_sub(1)?];
        let offset = (address - start) as usize;
        (offset <= allocation.size.checked_sub(size)?).then_some((allocation, offset))
    }

    #[inline]
    fn count_up_to(&self, address: u64) -> usize {
        self.allocations.partition_point(|entry| entry.0 <= address)
    }
}
