//! Lists of tensors and of numbers: their Rust types, their plans, and the lists that do not fit a signature.

use gatherfuse::ndarray::{Array2, Array3, Array4, NewAxis, array, s};
use gatherfuse::ops::{multi_scale_roi_align, resize_pad, roi_align, roi_align_list, roi_align_list_backward};
use gatherfuse::{Arg, DType, Error, ParamKind, View};

use crate::check_error;

gatherfuse::kernel! {
    #[grad(rows, shift)]
    fn totals(rows: [f32[W[L]]; L], shift: f32[L], is_negated: [bool; L]) -> f32[L] {
        let total[l] = sum(w in 0..W[l] => rows[l, w]);
        out[l] = shift[l] + if is_negated[l] { -total[l] } else { total[l] };
    }
}

fn maps() -> Vec<Array3<f32>> {
    [(3, 8), (7, 2)].map(|(h, w)| Array3::from_shape_fn((2, h, w), |(c, y, x)| (c * 50 + y * w + x) as f32)).into()
}

fn boxes() -> Array2<f32> {
    array![[1.0, 0.0, 1.0, 1.5, 5.0], [0.0, 1.0, 0.5, 6.0, 2.0]]
}

#[test]
fn a_list_is_anything_that_iterates_over_tensors() {
    let (maps, boxes) = (maps(), boxes());
    let pooled = roi_align_list(&maps, &boxes, [2, 2], 1.0, 2, false).run().unwrap();
    let alone = roi_align(maps[0].slice(s![NewAxis, .., .., ..]), boxes.slice(s![1.., ..]), [2, 2], 1.0, 2, false);
    assert_eq!(pooled.slice(s![1.., .., .., ..]), alone.run().unwrap());
    assert_eq!(roi_align_list([&maps[0], &maps[1]], &boxes, [2, 2], 1.0, 2, false).run().unwrap(), pooled);
    let views = maps.iter().map(|map| View::new(map.as_slice().unwrap(), map.shape()).unwrap());
    assert_eq!(roi_align_list(views, &boxes, [2, 2], 1.0, 2, false).run().unwrap(), pooled);
}

#[test]
fn the_gradient_of_a_list_is_a_vec_beside_the_other_gradients() {
    let (rows, shift, signs) = ([array![1.0, 2.0], array![], array![4.0]], array![0.5, 0.5, 0.5], [true, false, false]);
    assert_eq!(totals(&rows, &shift, &signs).run().unwrap(), array![-2.5, 0.5, 4.5]);
    let grad = array![1.0, 2.0, 3.0];
    let gradients = totals_backward(&grad, [[2], [0], [1]], [3], &signs).run().unwrap();
    assert_eq!(gradients, (vec![array![-1.0, -1.0], array![], array![3.0]], grad));
    assert_eq!(Vec::from_iter(totals::kernel().differentiable()), [0, 1]);
    assert_eq!(totals::kernel().params()[2].kind, ParamKind::List(Box::new(ParamKind::Bool(None))));
}

#[test]
fn several_outputs_have_their_own_types() {
    let images = [array![[[10u8, 30]]], array![[[50], [70]]]];
    let (batch, mask) = resize_pad(&images, &[1, 2], &[2, 1], &[10.0], &[20.0], [2, 2]).run().unwrap();
    assert_eq!(batch, array![[[[0f32, 1.0], [0.0, 0.0]]], [[[2.0, 0.0], [3.0, 0.0]]]]);
    assert_eq!(mask, array![[[false, false], [true, true]], [[false, true], [false, true]]]);
}

#[test]
fn the_caller_supplies_an_array_for_each_tensor_of_a_list() {
    let (grad, boxes, mut gradients) = (Array4::<f32>::ones((2, 2, 2, 2)), boxes(), maps());
    let call = roi_align_list_backward(&grad, [[2, 3, 8], [2, 7, 2]], &boxes, [2, 2], 1.0, 2, false);
    let refused = |problem| format!("roi_align_list_backward: {problem}");
    check_error(call.run_into(&mut gradients[..1]), &refused("`outputs` has 1 arrays, but the kernel gives 2"));
    check_error(
        call.run_into(gradients.iter_mut().rev()),
        &refused("`grad_inputs` at 0 is f32[2, 7, 2], but must be f32[2, 3, 8]"),
    );
    assert_eq!(gradients, maps());
    call.run_into(&mut gradients).unwrap();
    assert_eq!(gradients, call.run().unwrap());
}

#[test]
fn a_plan_counts_each_tensor_at_its_own_size() {
    let (grad, boxes) = (Array4::<f32>::ones((2, 2, 2, 2)), boxes());
    let call = roi_align_list_backward(&grad, [[2, 10, 9000], [2, 7000, 10]], &boxes, [2, 2], 1.0, 2, false);
    assert_eq!(call.output_shapes().unwrap(), [(DType::F32, vec![2, 10, 9000]), (DType::F32, vec![2, 7000, 10])]);
    for plan in [call.plan(), call.plan_cuda()] {
        assert_eq!(plan.unwrap().output_bytes, 4 * 2 * (90_000 + 70_000));
    }
}

fn level(dtype: DType, shape: &[usize]) -> Arg<'static> {
    Arg::Shape(dtype, shape.into())
}

fn first() -> Arg<'static> {
    level(DType::F32, &[2, 3, 8, 8])
}

fn scales(count: usize) -> Arg<'static> {
    Arg::List(vec![Arg::Float(0.25); count])
}

fn pool(levels: Arg, scales: Arg) -> Result<(), Error> {
    let rois = boxes();
    let options = [Arg::Int(2), Arg::Bool(false), Arg::Float(224.0), Arg::Int(4)];
    let args = [&[levels, View::from(&rois).into(), Arg::Sizes(vec![7, 7]), scales], &options[..]].concat();
    multi_scale_roi_align::kernel().call(args).run().map(drop)
}

#[track_caller]
fn check(levels: Arg, scales: Arg, problem: &str) {
    check_error(pool(levels, scales), &format!("multi_scale_roi_align: {problem}"));
}

#[test]
fn a_tensor_that_does_not_go_with_the_first() {
    for (second, problem) in [
        (level(DType::F16, &[2, 3, 4, 4]), "holds f16, but must hold f32, as `levels[0]` does"),
        (level(DType::U8, &[2, 3, 4, 4]), "holds u8, but must hold f16, bf16, f32 or f64"),
        (level(DType::F32, &[3, 4, 4]), "has shape [3, 4, 4], but must be [N, C, H[L], W[L]]"),
        (
            level(DType::F32, &[2, 5, 4, 4]),
            "has shape [2, 5, 4, 4], but must be [N, C, H[L], W[L]], where `levels[0]` makes C = 3",
        ),
    ] {
        check(Arg::List(vec![first(), second]), scales(2), &format!("`levels` at 1 {problem}"));
    }
}

#[test]
fn lists_of_the_wrong_length() {
    check(Arg::List(vec![]), scales(0), "`levels` is empty, but must hold a tensor");
    for count in [0, 1, 3] {
        let problem = format!("`scales` has length {count}, but must have length L, where `levels` makes L = 2");
        check(Arg::List(vec![first(); 2]), scales(count), &problem);
    }
}

#[test]
fn lists_of_the_wrong_kind() {
    let levels = "`levels` must be given as `[T[N, C, H[L], W[L]]; L]`";
    check(first(), scales(1), levels);
    check(Arg::List(vec![first(), Arg::Int(1)]), scales(2), levels);
    check(Arg::List(vec![Arg::List(vec![first()])]), scales(1), levels);
    for scales in [Arg::Float(0.25), Arg::List(vec![Arg::Bool(true)]), level(DType::F32, &[1])] {
        check(Arg::List(vec![first()]), scales, "`scales` must be given as `[Wide<T>; L]`");
    }
}

#[test]
fn every_tensor_that_is_read_needs_its_elements() {
    let map = Array4::<f32>::zeros((2, 3, 8, 8));
    let levels = Arg::List(vec![View::from(&map).into(), first()]);
    check(levels, scales(2), "`levels` at 1 is read by the kernel, so a shape is not enough");
}

#[test]
fn tensors_that_together_span_too_much() {
    let levels = [[1, 1, 1 << 30, 1], [1, 1, 1, 1 << 30]].map(|shape| level(DType::F32, &shape));
    let problem = "`levels` spans [2, 1, 1, 1073741824, 1073741824], past the limit of 2^48 elements";
    check(Arg::List(levels.into()), scales(2), problem);
}
