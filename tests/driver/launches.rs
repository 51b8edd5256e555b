//! Launches on the runtime's own tensors.

use cudarc::driver::CudaContext;
use gatherfuse::cuda::Device;
use gatherfuse::ndarray::{Array1, Array2, Array3, Array4, array, s};
use gatherfuse::ops::{roi_align, roi_align_backward};
use gatherfuse::{Arg, DType, Emit, View};
use gatherfuse_cuda_stand_in::counters;

use crate::{boxes, device, features};

gatherfuse::kernel! {
    fn extremes(x: f32[N, M], shift: f32, negate: bool) -> (least: f32[N], place: i64[N]) {
        let y[n, m] = (if negate { -x[n, m] } else { x[n, m] }) + shift;
        least[n] = min(m => y[n, m]);
        place[n] = argmin(m => y[n, m]);
    }
}

#[test]
fn typed_calls_give_typed_tensors() {
    let (device, _turn) = device();
    let x = device.upload(&array![[3.0, 1.0, 2.0], [0.0, 5.0, 4.0]]).unwrap();
    let (least, place) = extremes(&x, 0.5, true).launch(&device).unwrap();
    assert_eq!(least.download().unwrap(), array![-2.5, -4.5].into_dyn());
    assert_eq!(place.download().unwrap(), array![0, 1].into_dyn());
}

#[test]
fn a_strided_upload_comes_back_equal() {
    let (device, _turn) = device();
    let (all, row) = (features(), array![1.0f32, 2.0]);
    for view in
        [all.slice(s![..;-1, 1.., ..;2, 1..5]), all.view().reversed_axes(), row.broadcast((2, 1, 3, 2)).unwrap()]
    {
        assert_eq!(device.upload(view).unwrap().download().unwrap(), view.into_dyn());
    }
}

#[test]
fn a_module_is_loaded_once_for_each_device() {
    let (first, _turn) = device();
    let kernel = &gatherfuse::compile("fn twice(x: f32[N]) -> f32[N] { out[n] = 2 * x[n]; }").unwrap()[0];
    let before = counters();
    for (device, size) in [first, Device::new(1).unwrap()].iter().cycle().zip(0..10) {
        let x = device.upload(&Array1::<f32>::ones(size)).unwrap();
        let out = kernel.call([Arg::from(&x)]).launch(device).unwrap()[0].download().unwrap();
        assert_eq!(out.into_array::<f32>().unwrap(), Array1::from_elem(size, 2.0).into_dyn());
    }
    assert_eq!(((counters() - before).module_loads, kernel.compilations()), (2, 2));
}

#[test]
fn an_empty_output_launches_only_its_checks() {
    let (device, _turn) = device();
    let (x, none) = (device.upload(&features()).unwrap(), device.upload(&Array2::<f32>::zeros((0, 5))).unwrap());
    let before = counters();
    let out = roi_align(&x, &none, [7, 7], 1.0, 2, false).launch(&device).unwrap();
    assert_eq!((out.shape(), (counters() - before).launches), ([0, 3, 7, 7].as_slice(), 1));
    let gradient = roi_align_backward(&out, [2, 3, 6, 7], &none, [7, 7], 1.0, 2, false).launch(&device).unwrap();
    assert_eq!(gradient.download().unwrap(), Array4::zeros((2, 3, 6, 7)).into_dyn());
}

#[test]
fn a_grid_may_have_more_than_65535_blocks() {
    let (device, _turn) = device();
    let kernel = &gatherfuse::compile("fn count(n: Size) -> u8[n] { out[i] = i % 251; }").unwrap()[0];
    let out = kernel.call([Arg::Sizes(vec![(1 << 24) + 3])]).launch(&device).unwrap()[0].download().unwrap();
    assert!(out.as_array::<u8>().unwrap().iter().enumerate().all(|(i, &value)| usize::from(value) == i % 251));
}

/// The two images are separate allocations, more than 2^32 elements apart.
#[test]
fn offsets_have_64_bits() {
    let (device, _turn) = device();
    let (all, rois) = (features(), boxes());
    let image = |n: usize| device.upload(all.slice(s![n, .., .., ..])).unwrap();
    let near = image(0);
    // The stand-in never reuses an address.
    let stream = CudaContext::new(0).unwrap().default_stream();
    // SAFETY: the memory is never read.
    (0..20).for_each(|_| drop(unsafe { stream.alloc::<u8>(900 << 20) }.unwrap()));
    let far = image(1);
    assert!(far.address() - near.address() > 4 << 32);
    let strides = [((far.address() - near.address()) / 4) as isize, 42, 7, 1];
    // SAFETY: each image is alive, at the address that these strides give it.
    let both = unsafe { View::from_raw(Some(0), DType::F32, near.address(), all.shape(), &strides) }.unwrap();
    let on_device = device.upload(&rois).unwrap();
    let args =
        [both.into(), (&on_device).into(), Arg::Sizes(vec![2, 2]), Arg::Float(1.0), Arg::Int(2), Arg::Bool(true)];
    let out = roi_align::kernel().call(args).launch(&device).unwrap()[0].download().unwrap();
    assert_eq!(
        out.into_array::<f32>().unwrap(),
        roi_align(&all, &rois, [2, 2], 1.0, 2, true).run().unwrap().into_dyn()
    );
}

#[test]
fn the_workspace_is_small_on_every_workload() {
    let workloads = [
        ([2, 256, 100, 168], 1024, [7, 7]),
        ([2, 256, 100, 168], 256, [14, 14]),
        ([16, 128, 80, 80], 128, [28, 28]),
        ([1, 256, 48, 64], 1, [48, 64]),
        ([16, 1, 800, 1344], 128, [28, 28]),
        ([1, 64, 4000, 4000], 10_000_000, [7, 7]),
    ];
    for (input, count, bins) in workloads {
        let shape = |shape: &[usize]| Arg::Shape(DType::F32, shape.to_vec());
        let args =
            [shape(&input), shape(&[count, 5]), Arg::Sizes(bins.into()), Arg::Float(1.0), Arg::Int(0), Arg::Bool(true)];
        assert_eq!(roi_align::kernel().call(args.clone()).plan_cuda().unwrap().workspace_bytes, 0);
        let args = [shape(&[count, input[1], bins[0], bins[1]])].into_iter().chain(args);
        let plan = roi_align::kernel().backward().unwrap().call(args).plan_cuda().unwrap();
        assert_eq!(plan.output_bytes, 4 * input.iter().product::<usize>());
        assert!(plan.workspace_bytes <= 4 << 20, "{input:?}: {plan:?}");
    }
}

/// Each tensor takes an address and three strides, so the checks and the sum each need more than 4 KiB of arguments.
#[test]
fn arguments_that_a_launch_cannot_hold_go_through_its_workspace() {
    let (device, _turn) = device();
    let each = |text: &str, joint| Vec::from_iter((0..150).map(|n| text.replace('#', &n.to_string()))).join(joint);
    let (params, checks) = (each("x#: f32[A, B, C]", ", "), each("require[a, b, c](x#[a, b, c] > 0, \"#\");", " "));
    let terms = Vec::from_iter(each("x#[a, b, c]", "+").split('+').map(String::from));
    let terms = Vec::from_iter(terms.chunks(15).map(|terms| format!("({})", terms.join(" + ")))).join(" + ");
    let source = format!(
        "fn total({params}, more: [f32[A]; N]) -> f32[A, B, C] {{ {checks} out[a, b, c] = {terms} + more[1, a]; }}"
    );
    let kernel = &gatherfuse::compile(&source).unwrap()[0];
    let tensors = Vec::from_iter((1..=150).map(|n| device.upload(&Array3::from_elem((2, 3, 4), n as f32)).unwrap()));
    let more = [0.25f32, 0.5].map(|value| device.upload(&Array1::from_elem(2, value)).unwrap());
    let call = || kernel.call(tensors.iter().map(Arg::from).chain([Arg::List(more.iter().map(Arg::from).collect())]));
    for call in [call(), call().unfused(1 << 20)] {
        let total = call.launch(&device).unwrap()[0].download().unwrap().into_array::<f32>().unwrap();
        device.check().unwrap();
        assert_eq!(total, Array3::from_elem((2, 3, 4), 11325.5).into_dyn());
    }
    assert_eq!(kernel.dump(Emit::Ptx, DType::F32).unwrap().matches("arguments[4096]").count(), 2);
}
