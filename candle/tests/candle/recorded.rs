//! Values and gradients against PyTorch's, as `scripts/make-fixtures` recorded them.

use std::collections::BTreeMap;

use candle_core::{DType, Device, Tensor, Var, WithDType};
use gatherfuse::{Kernel, ParamKind, bf16, f16, ops};
use gatherfuse_candle::{Apply, Argument};
use npyz::{Deserialize, NpyFile};

use crate::values;

/// A call's arguments and results by name. A list has several.
type Record = BTreeMap<String, Vec<Tensor>>;

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn next_array(bytes: &mut &[u8]) -> Tensor {
    fn read<Stored: Deserialize, T: WithDType>(file: NpyFile<&mut &[u8]>, convert: fn(Stored) -> T) -> Tensor {
        let shape = Vec::from_iter(file.shape().iter().map(|&size| size as usize));
        Tensor::from_vec(file.into_vec().unwrap().into_iter().map(convert).collect(), shape, &Device::Cpu).unwrap()
    }
    let file = NpyFile::new(bytes).unwrap();
    match file.dtype().descr().trim_matches(['\'', '<', '|']) {
        "f2" => read(file, |value: f16| value),
        "u2" => read(file, bf16::from_bits),
        "f4" => read(file, |value: f32| value),
        "f8" => read(file, |value: f64| value),
        "u1" => read(file, |value: u8| value),
        "i8" => read(file, |value: i64| value),
        "b1" => read(file, |value: bool| u8::from(value)),
        other => panic!("a fixture holds {other}"),
    }
}

/// The cases of an op whose result is `f32`.
fn records(op: &str) -> Vec<Record> {
    let (file, mut records) = (fixture(&format!("{op}.npys")), BTreeMap::<String, Record>::new());
    let bytes = &mut file.as_slice();
    for line in String::from_utf8(next_array(bytes).to_vec1().unwrap()).unwrap().lines() {
        let (case, name) = line.split_once('/').unwrap();
        records.entry(case.into()).or_default().entry(name.into()).or_default().push(next_array(bytes));
    }
    records.into_values().filter(|record| record["out"][0].dtype() == DType::F32).collect()
}

#[track_caller]
fn check_close(ours: &Tensor, oracle: &Tensor, label: &str) {
    assert_eq!((ours.dims(), ours.dtype()), (oracle.dims(), oracle.dtype()), "{label}");
    let (ours, oracle) = (values(ours), values(oracle));
    let scale = oracle.iter().filter(|value| value.is_finite()).fold(1f64, |most, value| most.max(value.abs()));
    let agree = |(a, b): (&f64, &f64)| (a - b).abs() <= 2e-5 * scale || (a.is_nan() && b.is_nan());
    assert!(ours.iter().zip(&oracle).all(agree), "{label}: {ours:?} for {oracle:?}");
}

/// Gives the number of gradients that it compared.
fn check(kernel: &'static Kernel, record: &Record) -> usize {
    let mut tracked = vec![];
    let arguments = kernel.params().iter().map(|param| {
        let arrays = record.get(&param.name).map_or(&[][..], Vec::as_slice);
        let numbers = Vec::from_iter(arrays.iter().flat_map(values));
        let mut tensor = |at: usize| match record.get(&format!("grad_{}", param.name)) {
            Some(oracles) => {
                let var = Var::from_tensor(&arrays[at]).unwrap();
                tracked.push((&param.name, var.clone(), &oracles[at]));
                Argument::from(var)
            }
            None => Argument::from(&arrays[at]),
        };
        match param.kind {
            ParamKind::Tensor { .. } => tensor(0),
            ParamKind::List(_) => Vec::from_iter((0..arrays.len()).map(tensor)).into(),
            ParamKind::Sizes(_) => Vec::from_iter(numbers.iter().map(|&size| size as usize)).into(),
            ParamKind::Int(default) => numbers.first().map(|&it| it as i64).or(default).unwrap().into(),
            ParamKind::Float(default) => numbers.first().copied().or(default).unwrap().into(),
            ParamKind::Bool(default) => numbers.first().map(|&it| it != 0.0).or(default).unwrap().into(),
            _ => panic!("no fixture holds {:?}", param.kind),
        }
    });
    let output = kernel.apply(Vec::from_iter(arguments)).unwrap();
    check_close(&output, &record["out"][0], kernel.name());
    if let Some(incoming) = record.get("grad") {
        let gradients = (output * &incoming[0]).unwrap().sum_all().unwrap().backward().unwrap();
        tracked.iter().for_each(|(name, var, oracle)| check_close(gradients.get(var).unwrap(), oracle, name));
    }
    tracked.len()
}

fn check_op(kernel: &'static Kernel) {
    let compared = records(kernel.name()).iter().map(|record| check(kernel, record)).max();
    assert!(compared >= Some(kernel.differentiable().len()));
}

#[test]
fn grid_sample() {
    check_op(ops::grid_sample::kernel());
}

#[test]
fn deform_conv2d_with_five_gradients() {
    check_op(ops::deform_conv2d::kernel());
}

#[test]
fn roi_pool_with_the_positions_that_it_keeps() {
    check_op(ops::roi_pool::kernel());
}

#[test]
fn roi_align_of_a_list() {
    check_op(ops::roi_align_list::kernel());
}

#[test]
fn roi_align() {
    let [input, rois, grad, options, outputs, gradients] =
        ["input", "rois", "grad", "options", "out.f32", "grad_input.f32"]
            .map(|name| next_array(&mut fixture(&format!("roi_align/outside/{name}.npy")).as_slice()));
    let [input, rois, grad] = [input, rois, grad].map(|tensor| tensor.to_dtype(DType::F32).unwrap());
    let input = Var::from_tensor(&input).unwrap();
    for (row, options) in values(&options).chunks(3).enumerate() {
        let (size, scale, ratio, aligned) = (&grad.dims()[2..], options[0], options[1] as i64, options[2] != 0.0);
        let output = ops::roi_align::kernel().apply((&input, &rois, size, scale, ratio, aligned)).unwrap();
        check_close(&output, &outputs.get(row).unwrap(), "out");
        let ours = (output * &grad).unwrap().sum_all().unwrap().backward().unwrap();
        check_close(ours.get(&input).unwrap(), &gradients.get(row).unwrap(), "grad_input");
    }
}

gatherfuse::kernel! {
    use std::sampling;

    /// `grid_sample` as a user would write it.
    #[grad(input, grid)]
    fn warp(input: f32[N, C, H, W], grid: f32[N, P, Q, 2], padding: Padding, corners: bool) -> f32[N, C, P, Q] {
        out[n, c, p, q] = {
            let (x, y) = (unnormalize(grid[n, p, q, 0], W, corners), unnormalize(grid[n, p, q, 1], H, corners));
            linear_2d(input[n, c], y, x, padding, corners)
        };
    }
}

#[test]
fn a_users_kernel() {
    let is_ordinary = |record: &Record| {
        record.contains_key("grad_grid")
            && record["grid"][0].dtype() == DType::F32
            && values(&record["grid"][0]).iter().all(|at| at.abs() < 100.0)
    };
    let records = Vec::from_iter(records("grid_sample").into_iter().filter(is_ordinary));
    assert!(records.len() >= 3);
    for record in records {
        let is_set = |name: &&str| record.get(*name).is_some_and(|flag| values(&flag[0]) == [1.0]);
        let padding = ["border", "reflection"].into_iter().find(is_set).unwrap_or("zeros");
        let [input, grid] = ["input", "grid"].map(|name| Var::from_tensor(&record[name][0]).unwrap());
        let output = warp::kernel().apply((&input, &grid, padding, is_set(&"align_corners"))).unwrap();
        check_close(&output, &record["out"][0], padding);
        let gradients = (output * &record["grad"][0]).unwrap().sum_all().unwrap().backward().unwrap();
        check_close(gradients.get(&input).unwrap(), &record["grad_input"][0], padding);
        check_close(gradients.get(&grid).unwrap(), &record["grad_grid"][0], padding);
    }
}
