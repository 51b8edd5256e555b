//! All that threads share, behind one lock that is never held while a kernel runs or bytes move.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use gatherfuse_ptx_interpreter::{Allocation, GlobalMemory, Module};

use super::device::DEVICE_COUNT;
use super::status::{Error, Status};

pub type Handle = usize;

pub struct State {
    pub is_initialised: bool,
    pub devices: [Device; DEVICE_COUNT],
    /// Each with the device whose context owns it.
    pub objects: BTreeMap<Handle, (usize, Object)>,
    /// By address.
    pub blocks: BTreeMap<u64, Block>,
    next_handle: Handle,
}

pub struct Device {
    /// References to the primary context, which is the only kind here.
    pub retained: usize,
    pub used_bytes: usize,
    /// What this device's kernels may touch: its own memory and all mapped host memory.
    pub visible: GlobalMemory,
}

pub enum Object {
    Stream,
    Event,
    Pool {
        release_threshold: u64,
    },
    /// A module's functions have the handles that follow its own, in the order of its kernels.
    Module(Arc<Module>),
    Function(Function),
}

#[derive(Clone)]
pub struct Function {
    pub module: Arc<Module>,
    pub index: usize,
    pub max_dynamic_shared_bytes: usize,
}

/// An allocation, on the device or the host, made in the context of `device`.
pub struct Block {
    pub device: usize,
    pub allocation: Arc<Allocation>,
}

static STATE: Mutex<State> = Mutex::new(State {
    is_initialised: false,
    devices: [const { Device { retained: 0, used_bytes: 0, visible: GlobalMemory::new() } }; DEVICE_COUNT],
    objects: BTreeMap::new(),
    blocks: BTreeMap::new(),
    // Above the built-in streams and the contexts.
    next_handle: 0x1000,
});

pub fn lock_uninitialised() -> MutexGuard<'static, State> {
    STATE.lock().expect("a panic in the driver aborts the process")
}

pub fn lock() -> Result<MutexGuard<'static, State>, Error> {
    Some(lock_uninitialised()).filter(|state| state.is_initialised).ok_or(Error::NOT_INITIALIZED)
}

impl State {
    pub fn create(&mut self, device: usize, object: Object) -> Handle {
        self.next_handle += 1;
        self.objects.insert(self.next_handle, (device, object));
        self.next_handle
    }

    /// The block that holds the whole range, and the range's offset in it.
    pub fn block(&self, address: u64, size: usize) -> Result<(&Block, usize), Error> {
        let (start, block) = self.blocks.range(..=address).next_back().ok_or(Error::INVALID_VALUE)?;
        let offset = (address - start) as usize;
        let fits = offset.saturating_add(size) <= block.allocation.size();
        fits.then_some((block, offset)).ok_or(Error::INVALID_VALUE)
    }

    pub fn add_block(&mut self, device: usize, allocation: Arc<Allocation>) {
        if allocation.is_host_mapped() {
            self.devices.iter_mut().for_each(|device| device.visible.insert(allocation.clone()));
        } else {
            self.devices[device].visible.insert(allocation.clone());
            self.devices[device].used_bytes += allocation.size();
        }
        self.blocks.insert(allocation.address(), Block { device, allocation });
    }

    pub fn remove_block(&mut self, address: u64) -> Status {
        let Block { device, allocation } = self.blocks.remove(&address).ok_or(Error::INVALID_VALUE)?;
        if !allocation.is_host_mapped() {
            self.devices[device].used_bytes -= allocation.size();
        }
        for device in &mut self.devices {
            device.visible.remove(address);
        }
        Ok(())
    }

    /// Frees all that a context owns, as happens when its last reference goes.
    pub fn destroy_context(&mut self, device: usize) -> Status {
        self.objects.retain(|_, (owner, _)| *owner != device);
        let owned = self.blocks.iter().filter(|(_, block)| block.device == device);
        let addresses: Vec<u64> = owned.map(|(&address, _)| address).collect();
        addresses.into_iter().try_for_each(|address| self.remove_block(address))
    }
}
