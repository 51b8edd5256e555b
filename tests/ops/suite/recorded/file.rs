//! Reads the calls of an op from its fixture. `scripts/fixtures/records.py` describes the format.

use gatherfuse::ndarray::ArrayD;
use gatherfuse::{Arg, Element, Kernel, ParamKind, Tensor, bf16, f16};
use npyz::{Deserialize, NpyFile};

use crate::suite::support::values;

/// The arguments and results of one call, and perhaps of its backward.
pub struct Record {
    pub name: String,
    arrays: Vec<(String, Tensor)>,
}

pub fn records(mut bytes: &[u8]) -> Vec<Record> {
    let contents = String::from_utf8(NpyFile::new(&mut bytes).unwrap().into_vec().unwrap()).unwrap();
    let mut records = Vec::<Record>::new();
    for (case, name) in contents.lines().map(|line| line.split_once('/').unwrap()) {
        if records.last().is_none_or(|record| record.name != case) {
            records.push(Record { name: case.into(), arrays: vec![] });
        }
        records.last_mut().unwrap().arrays.push((name.into(), tensor(NpyFile::new(&mut bytes).unwrap())));
    }
    assert!(bytes.is_empty() && !records.is_empty());
    records
}

fn tensor(file: NpyFile<&mut &[u8]>) -> Tensor {
    fn read<Stored: Deserialize, T: Element>(file: NpyFile<&mut &[u8]>, convert: fn(Stored) -> T) -> Tensor {
        let shape: Vec<_> = file.shape().iter().map(|&size| size as usize).collect();
        let elements = file.into_vec().unwrap().into_iter().map(convert).collect();
        ArrayD::from_shape_vec(shape, elements).unwrap().into()
    }
    match file.dtype().descr().trim_matches(['\'', '<', '|']) {
        "f2" => read(file, |value: f16| value),
        "u2" => read(file, bf16::from_bits),
        "f4" => read(file, |value: f32| value),
        "f8" => read(file, |value: f64| value),
        "u1" => read(file, |value: u8| value),
        "i4" => read(file, |value: i32| value),
        "i8" => read(file, |value: i64| value),
        "b1" => read(file, |value: bool| value),
        other => panic!("a fixture holds {other}"),
    }
}

impl Record {
    fn named(&self, name: &str) -> Vec<&Tensor> {
        self.arrays.iter().filter(|(other, _)| other == name).map(|(_, tensor)| tensor).collect()
    }

    /// Every tensor that `kernel` gives; none for a backward that was not recorded.
    pub fn results(&self, kernel: &Kernel) -> Vec<&Tensor> {
        kernel.outputs().flat_map(|name| self.named(name)).collect()
    }

    /// Every tensor that `kernel` takes.
    pub fn inputs(&self, kernel: &Kernel) -> Vec<&Tensor> {
        let params = kernel.params().iter().filter(|param| holds_tensors(&param.kind));
        params.flat_map(|param| self.named(&param.name)).collect()
    }

    /// The arguments of `kernel`, with `inputs` in the place of its tensors.
    pub fn args<'a>(&self, kernel: &Kernel, inputs: impl IntoIterator<Item = impl Into<Arg<'a>>>) -> Vec<Arg<'a>> {
        let mut inputs = inputs.into_iter().map(Into::into);
        let mut arg = |kind: &ParamKind, arrays: Vec<&Tensor>| {
            let numbers = || arrays.iter().flat_map(|array| values(array));
            match kind {
                ParamKind::Tensor { .. } => inputs.next().unwrap(),
                ParamKind::List(_) if holds_tensors(kind) => Arg::List(inputs.by_ref().take(arrays.len()).collect()),
                ParamKind::List(kind) => Arg::List(numbers().map(|number| option(kind, Some(number))).collect()),
                ParamKind::Sizes(_) => Arg::Sizes(numbers().map(|size| size as usize).collect()),
                _ => option(kind, numbers().next()),
            }
        };
        kernel.params().iter().map(|param| arg(&param.kind, self.named(&param.name))).collect()
    }
}

fn holds_tensors(kind: &ParamKind) -> bool {
    match kind {
        ParamKind::List(kind) => holds_tensors(kind),
        _ => matches!(kind, ParamKind::Tensor { .. }),
    }
}

fn option(kind: &ParamKind, number: Option<f64>) -> Arg<'static> {
    let arg = match *kind {
        ParamKind::Int(default) => number.map(|number| number as i64).or(default).map(Arg::Int),
        ParamKind::Float(default) => number.or(default).map(Arg::Float),
        ParamKind::Bool(default) => number.map(|number| number != 0.0).or(default).map(Arg::Bool),
        _ => None,
    };
    arg.unwrap_or_else(|| panic!("the fixture has no {kind:?}"))
}
