//! candle's storage: where a tensor's elements are, and room for new ones.

use candle_core::{CpuStorage, DType, Device, Error, Result, Storage, WithDType, bail};

/// Calls a generic function with the Rust type of one of candle's element types, if kernels have that.
macro_rules! with_element {
    ($dtype:expr, $function:ident($($arg:expr),*)) => {
        match $dtype {
            candle_core::DType::U8 => $function::<u8>($($arg),*),
            candle_core::DType::U32 => $function::<u32>($($arg),*),
            candle_core::DType::I16 => $function::<i16>($($arg),*),
            candle_core::DType::I32 => $function::<i32>($($arg),*),
            candle_core::DType::I64 => $function::<i64>($($arg),*),
            candle_core::DType::BF16 => $function::<gatherfuse::bf16>($($arg),*),
            candle_core::DType::F16 => $function::<gatherfuse::f16>($($arg),*),
            candle_core::DType::F32 => $function::<f32>($($arg),*),
            candle_core::DType::F64 => $function::<f64>($($arg),*),
            other => unreachable!("{other:?} is not among the element types"),
        }
    };
}

#[cfg(feature = "cuda")]
pub(crate) use with_element;

/// candle has no bools, and keeps a condition as bytes.
const DTYPES: [(DType, gatherfuse::DType); 10] = [
    (DType::F32, gatherfuse::DType::F32),
    (DType::F64, gatherfuse::DType::F64),
    (DType::F16, gatherfuse::DType::F16),
    (DType::BF16, gatherfuse::DType::BF16),
    (DType::U8, gatherfuse::DType::U8),
    (DType::U8, gatherfuse::DType::Bool),
    (DType::U32, gatherfuse::DType::U32),
    (DType::I16, gatherfuse::DType::I16),
    (DType::I32, gatherfuse::DType::I32),
    (DType::I64, gatherfuse::DType::I64),
];

/// What a kernel reads a tensor of `dtype` as, where its parameter may have a `fixed` type.
pub(crate) fn read_as(dtype: DType, fixed: Option<gatherfuse::DType>) -> Option<gatherfuse::DType> {
    let mut readings = DTYPES.iter().filter(|&&(theirs, _)| theirs == dtype).map(|&(_, ours)| ours);
    readings.clone().find(|&ours| Some(ours) == fixed).or_else(|| readings.next())
}

pub(crate) fn stored_as(dtype: gatherfuse::DType) -> Option<DType> {
    DTYPES.iter().find(|&&(_, ours)| ours == dtype).map(|&(theirs, _)| theirs)
}

/// Of the first element of a storage that holds `dtype`.
pub(crate) fn address(storage: &Storage, dtype: DType) -> Result<usize> {
    fn on_cpu<T: WithDType>(storage: &CpuStorage) -> Result<usize> {
        Ok(storage.as_slice::<T>()?.as_ptr().expose_provenance())
    }
    match storage {
        Storage::Cpu(storage) => with_element!(dtype, on_cpu(storage)),
        #[cfg(feature = "cuda")]
        Storage::Cuda(storage) => crate::cuda::address(storage, dtype),
        _ => unreachable!("the device is one that kernels run on"),
    }
}

/// Room for elements that have not been written.
pub(crate) struct Allocation {
    pub address: usize,
    pub finish: Box<dyn FnOnce() -> Storage>,
}

impl Allocation {
    pub fn new(device: &Device, dtype: DType, count: usize) -> Result<Allocation> {
        match device {
            Device::Cpu => with_element!(dtype, allocate(count)),
            #[cfg(feature = "cuda")]
            Device::Cuda(device) => crate::cuda::allocate(device, dtype, count),
            _ => bail!("no kernel runs on {:?}", device.location()),
        }
    }

    /// # Safety
    /// Every element has been written, or will be in the order of the device's stream.
    pub unsafe fn assume_written(self) -> Storage {
        (self.finish)()
    }
}

fn allocate<T: WithDType>(count: usize) -> Result<Allocation> {
    let mut elements = Vec::<T>::new();
    let refusal = |_| Error::msg(format!("cannot allocate {} bytes", count as u128 * size_of::<T>() as u128));
    elements.try_reserve_exact(count).map_err(refusal)?;
    let address = elements.as_mut_ptr().expose_provenance();
    let finish = move || {
        // SAFETY: only `assume_written` calls this.
        unsafe { elements.set_len(count) };
        Storage::Cpu(T::to_cpu_storage_owned(elements))
    };
    Ok(Allocation { address, finish: Box::new(finish) })
}
