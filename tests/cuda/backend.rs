//! Runs the suites' calls on a CUDA device, with every tensor's strides as they are on the host.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use gatherfuse::cuda::{self, Device};
use gatherfuse::{Arg, Call, Error, Kernel, Tensor, View, ViewMut};
use gatherfuse_runtime::testing::raw_parts;

pub use crate::suite::Mode;
use crate::suite::support::{check_agrees, check_bits, values};

pub const GROUPS: &[&[Mode]] = &[&[Mode::Fused], &[Mode::Unfused]];

/// More than one block of threads.
pub const MANY_ROWS: usize = 300;

/// A failed check is kept for the whole device, so each test has it alone from its launch to its check.
static DEVICE: LazyLock<Mutex<Device>> = LazyLock::new(|| {
    if std::env::var_os("GATHERFUSE_TEST_GPU").is_none() {
        gatherfuse_cuda_stand_in::install();
    }
    Mutex::new(Device::new(0).unwrap())
});

pub fn device() -> MutexGuard<'static, Device> {
    DEVICE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Every result must agree with the CPU's. Unless it has the CPU's very bits, a fused call is launched again, and must
/// repeat its own: the stand-in shuffles each launch in a new way.
pub fn run(kernel: &Kernel, args: Vec<Arg>, mode: Mode) -> Result<Vec<Tensor>, Error> {
    if mode == Mode::Interpreted {
        return kernel.call(args).interpreted().run();
    }
    let launch = |device: &Device, call: &Call<Vec<Tensor>>| {
        let outputs = call.launch(device)?;
        device.check()?;
        outputs.iter().map(|output| output.download()).collect::<Result<Vec<_>, _>>()
    };
    let on_cpu = with_mode(kernel.call(args.clone()), mode).run();
    on_device(kernel, args, mode, |device, call| {
        let first = launch(device, &call).inspect_err(|error| assert_eq!(on_cpu.as_ref().err(), Some(error)))?;
        let pairs = || first.iter().zip(on_cpu.as_ref().unwrap());
        pairs().for_each(|(result, on_cpu)| check_agrees(result, on_cpu, kernel.name()));
        let bits = |tensor| values(tensor).mapv(|value| (!value.is_nan()).then_some(value.to_bits()));
        if mode == Mode::Fused && pairs().any(|(result, on_cpu)| bits(result) != bits(on_cpu)) {
            for (first, second) in first.iter().zip(launch(device, &call)?) {
                check_bits(&values(&second), &values(first), &format!("a second launch of `{}`", kernel.name()));
            }
        }
        Ok(first)
    })
}

/// All the memory that an output spans goes to the device and back, so that a write between its elements shows.
pub fn run_into(kernel: &Kernel, args: Vec<Arg>, mode: Mode, outputs: Vec<ViewMut>) -> Result<(), Error> {
    if mode == Mode::Interpreted {
        return kernel.call(args).interpreted().run_into(outputs);
    }
    on_device(kernel, args, mode, |device, call| {
        let mut mirrors: Vec<_> = outputs.iter().map(|output| Mirror::new(device, output)).collect();
        call.launch_into(device, mirrors.iter_mut().map(Mirror::view))?;
        device.check()?;
        mirrors.into_iter().for_each(Mirror::copy_back);
        Ok(())
    })
}

/// All the memory that an output spans, and its copy on the device.
struct Mirror<'a> {
    output: &'a ViewMut<'a>,
    span: &'a mut [u8],
    copy: cuda::Tensor<u8>,
}

impl<'a> Mirror<'a> {
    fn new(device: &Device, output: &'a ViewMut<'a>) -> Mirror<'a> {
        let (dtype, address, shape, strides) = raw_parts(output);
        let reaches =
            || shape.iter().zip(strides).map(|(&size, stride)| (size as isize - 1) * stride * dtype.bytes() as isize);
        let before = reaches().map(|reach| reach.min(0).unsigned_abs()).sum::<usize>();
        let length = reaches().map(isize::unsigned_abs).sum::<usize>() + dtype.bytes();
        // SAFETY: the suite's outputs are views of whole, initialised arrays, which it does not touch meanwhile.
        let span = unsafe {
            std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut::<u8>(address - before), length)
        };
        Mirror { output, copy: device.upload(View::new(span, &[length]).unwrap()).unwrap(), span }
    }

    fn view(&mut self) -> ViewMut<'_> {
        let (dtype, address, shape, strides) = raw_parts(self.output);
        let address = self.copy.address() + (address - self.span.as_ptr().addr());
        // SAFETY: the copy holds the same span.
        unsafe { ViewMut::from_raw(Some(0), dtype, address, shape, strides) }.unwrap()
    }

    fn copy_back(self) {
        self.span.copy_from_slice(self.copy.download().unwrap().as_slice().unwrap());
    }
}

pub fn on_device<R>(
    kernel: &Kernel,
    args: Vec<Arg>,
    mode: Mode,
    body: impl FnOnce(&Device, Call<Vec<Tensor>>) -> Result<R, Error>,
) -> Result<R, Error> {
    let device = device();
    let uploads: Vec<_> = args.iter().flat_map(views).map(|view| device.upload(view).unwrap()).collect();
    let mut uploads = uploads.iter();
    body(&device, with_mode(kernel.call(args.into_iter().map(|arg| uploaded(arg, &mut uploads))), mode))
}

fn views<'a>(arg: &Arg<'a>) -> Vec<View<'a>> {
    match arg {
        Arg::Tensor(view) => vec![view.clone()],
        Arg::List(parts) => parts.iter().flat_map(views).collect(),
        _ => vec![],
    }
}

fn uploaded<'a>(arg: Arg<'a>, uploads: &mut std::slice::Iter<'a, cuda::Tensor>) -> Arg<'a> {
    match arg {
        Arg::Tensor(_) => uploads.next().unwrap().into(),
        Arg::List(parts) => Arg::List(parts.into_iter().map(|part| uploaded(part, uploads)).collect()),
        _ => arg,
    }
}

fn with_mode(call: Call<Vec<Tensor>>, mode: Mode) -> Call<Vec<Tensor>> {
    if mode == Mode::Unfused { call.unfused(1 << 29) } else { call }
}
