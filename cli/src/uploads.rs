//! The arguments of a call on a GPU.

use gatherfuse::cuda::{self, Device};
use gatherfuse::{Arg, Error, Kernel};

use crate::params;
use crate::value::Value;

/// A call's tensors, copied to a GPU.
pub struct Uploads<'a> {
    values: &'a [Value],
    /// For each value, one for each of its tensors; or none, if the kernel needs only their shapes.
    tensors: Vec<Vec<cuda::Tensor>>,
}

impl<'a> Uploads<'a> {
    pub fn new(device: &Device, kernel: &Kernel, values: &'a [Value]) -> Result<Self, Error> {
        let upload = |(param, value): (_, &Value)| {
            let parts = value.parts().iter().filter_map(|part| match part {
                Value::Tensor(tensor) if params::is_read(param) => Some(device.upload(tensor)),
                _ => None,
            });
            parts.collect::<Result<_, _>>()
        };
        Ok(Uploads { values, tensors: kernel.params().iter().zip(values).map(upload).collect::<Result<_, _>>()? })
    }

    pub fn args(&self) -> impl Iterator<Item = Arg<'_>> {
        self.values.iter().zip(&self.tensors).map(|(value, tensors)| match (value, tensors.as_slice()) {
            (_, []) => value.as_arg(),
            (Value::List(_), _) => Arg::List(tensors.iter().map(Into::into).collect()),
            (_, [tensor, ..]) => tensor.into(),
        })
    }
}
