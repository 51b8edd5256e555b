//! Measures one call on a GPU: from its launch until the device is idle, with all memory allocated beforehand.

use gatherfuse::cuda::{Device, Foreign};
use gatherfuse::{Error, Kernel, View};

use super::measure::{self, Cell};
use crate::execute::Executor;
use crate::uploads::Uploads;
use crate::value::Value;

pub fn measure(
    least_runs: usize,
    device: &Device,
    executor: Executor,
    kernel: &Kernel,
    values: &[Value],
) -> Result<Cell, Error> {
    let uploads = Uploads::new(device, kernel, values)?;
    let call = executor.call(kernel, uploads.args());
    measure::or_too_large(|| {
        let mut outputs = call.launch(device)?;
        // An unfused workspace may depend on the data, and a launch that has no budget at all tells its size.
        let workspace_bytes = match call.plan_cuda() {
            Err(Error::DependsOnData { .. }) => match executor.unfused(0).call(kernel, uploads.args()).launch(device) {
                Err(Error::OverBudget { needed, .. }) => needed as usize,
                outcome => outcome.map(|_| 0)?,
            },
            plan => plan?.workspace_bytes,
        };
        let workspace = device.upload(View::new(&vec![0u8; workspace_bytes], &[workspace_bytes])?)?;
        let foreign = Foreign { stream: std::ptr::null_mut(), workspace: workspace.address(), workspace_bytes };
        let output_bytes: usize =
            outputs.iter().map(|output| output.dtype().bytes() * output.shape().iter().product::<usize>()).sum();
        measure::repeat(least_runs, || {
            // SAFETY: this is the default stream, on which all these tensors were made, and they outlive the check.
            unsafe { call.launch_on(device, foreign, &mut outputs) }?;
            device.check().map(|()| (output_bytes + workspace_bytes, ()))
        })
    })
}
