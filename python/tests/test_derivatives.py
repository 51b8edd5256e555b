"""Every order and both modes of differentiation, through each of torch's interfaces."""

import pytest
import torch
import torchvision.ops as tv
from torch import Tensor, func
from torch.autograd import forward_ad, grad, gradcheck, gradgradcheck
from torch.autograd.functional import jacobian
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import gatherfuse
from gatherfuse import ops
from gatherfuse._registry import OPS
from samples import SAMPLES
from support import counting, random_boxes, scene

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

BLEND = gatherfuse.compile("""
    #[grad(x, w)]
    fn blend<T: Float>(x: T[N, C], w: T[K], at: i64[K]) -> (mixed: T[K, C], top: T[K], own: T[K], side: i64[K]) {
        let row[k, c] = sin(x[at[k], c]) * w[k];
        mixed[k, c] = row[k, c] * row[k, c];
        top[k] = max(c => row[k, c]);
        own[k] = exp(w[k]);
        side[k] = (w[k] > 0) as i64;
    }
""")
AT = torch.tensor([2, 0, 2])


def blend(x, w):
    mixed, top, own, _ = BLEND(x, w, AT)
    return mixed * (top + own)[:, None]


def blend_in_torch(x, w):
    row = x[AT].sin() * w[:, None]
    return row.square() * (row.amax(1) + w.exp())[:, None]


def doubles(*shapes):
    return tuple(torch.randn(shape, dtype=torch.float64) for shape in shapes)


def of_its_leaves(name):
    """A sample as a function of the tensors that require a gradient, and those in float64."""
    function, *args = SAMPLES[name]()
    flat, spec = tree_flatten(args)
    places = [place for place, arg in enumerate(flat) if isinstance(arg, Tensor) and arg.requires_grad]

    def call(*leaves):
        given = dict(zip(places, leaves, strict=True))
        return tree_leaves(function(*tree_unflatten([given.get(*pair) for pair in enumerate(flat)], spec)))[0]

    return call, [flat[place].detach().double().requires_grad_() for place in places]


@pytest.mark.parametrize("name", [name for name in SAMPLES if OPS[name].differentiable and "complete" not in name])
def test_every_op_has_both_modes_to_the_second_order(name):
    function, leaves = of_its_leaves(name)
    assert gradcheck(function, leaves, fast_mode=True, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(function, leaves, fast_mode=True)


def test_what_is_detached_is_so_at_every_order():
    """Finite differences cannot check this IoU, whose weight is a constant by definition."""

    def hessian(iou):
        return func.hessian(lambda boxes: iou(boxes, others).sum())(boxes)

    boxes, others = random_boxes(2).double(), random_boxes(3).double()
    [expected] = jacobian(lambda boxes: grad(tv.complete_box_iou(boxes, others).sum(), boxes, create_graph=True), boxes)
    with gatherfuse.patch(), counting() as grown:
        assert_close(hessian(tv.complete_box_iou), expected)
    assert grown["complete_box_iou"] == 1


def test_a_users_kernel_passes_all_of_torchs_checks():
    leaves = [leaf.requires_grad_() for leaf in doubles((3, 6), 3)]
    assert gradcheck(blend, leaves, check_forward_ad=True, check_batched_grad=True, check_batched_forward_grad=True)
    assert gradgradcheck(blend, leaves, check_fwd_over_rev=True, check_batched_grad=True)


def total(function):
    return lambda *args: function(*args).square().sum()


def dual(function):
    def call(x, w):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(x, forward_ad.make_dual(w, w.cos()))).tangent

    return call


TRANSFORMS = {
    "grad": lambda f: func.grad(total(f), (0, 1)),
    "vjp": lambda f: lambda x, w: func.vjp(f, x, w)[1](x),
    "jvp": lambda f: lambda x, w: func.jvp(f, (x, w), (x.cos(), w.sin())),
    "forward_ad": dual,
    "jacrev": lambda f: func.jacrev(f, 1),
    "jacfwd": lambda f: func.jacfwd(f, 0),
    "hessian": lambda f: func.hessian(total(f), (0, 1)),
    "reverse over reverse": lambda f: func.jacrev(func.grad(total(f), 0), 1),
    "reverse over forward": lambda f: func.jacrev(func.jacfwd(total(f), 1), 0),
    "forward over forward": lambda f: func.jacfwd(func.jacfwd(total(f), 1), 1),
    "third order": lambda f: func.jacrev(func.hessian(total(f), 1), 1),
    "gradients by sample": lambda f: lambda x, w: func.vmap(func.grad(total(f), 1), (1, None))(x.expand(3, 3, 6), w),
    "grad of vmap": lambda f: func.grad(total(lambda x, w: func.vmap(f, (None, 0))(x, torch.stack([w, -w]))), 1),
    "no_grad inside": lambda f: func.grad(total(lambda x, w: torch.no_grad()(f)(x, w) * x)),
    "no_grad outside": lambda f: torch.no_grad()(func.grad(total(f))),
    "vectorised jacobian": lambda f: lambda *args: jacobian(f, args, vectorize=True),
    "vectorised forward": lambda f: lambda *args: jacobian(f, args, vectorize=True, strategy="forward-mode"),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_give_what_they_do_for_torchs_ops(name):
    args = doubles((3, 6), 3)
    assert_close(TRANSFORMS[name](blend)(*args), TRANSFORMS[name](blend_in_torch)(*args))


@pytest.mark.parametrize("name", ["grad", "jvp", "forward_ad", "forward over forward", "gradients by sample"])
def test_transforms_compile(name):
    args = doubles((3, 6), 3)
    compiled = torch.compile(TRANSFORMS[name](blend), backend="aot_eager", fullgraph=True)
    assert_close(compiled(*args), TRANSFORMS[name](blend_in_torch)(*args))


def test_autograd_goes_on_through_a_transform():
    def gradients(function):
        return grad(func.grad(total(function))(*leaves).square().sum() + dual(function)(*leaves).sum(), leaves)

    leaves = [leaf.requires_grad_() for leaf in doubles((3, 6), 3)]
    assert_close(gradients(blend), gradients(blend_in_torch))


def test_one_tensor_of_a_list_has_a_tangent():
    function, (first, second) = of_its_leaves("roi_align_list")
    _, tangent = func.jvp(lambda second: function(first, second), (second,), (second.cos(),))
    assert_close(tangent, function(torch.zeros_like(first), second.cos()))
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(function(first, forward_ad.make_dual(second, second.cos())))[1], tangent)


def test_boxes_that_get_no_gradient_give_no_tangent():
    input, rois = scene()
    with forward_ad.dual_level():
        pooled = ops.roi_align(input.requires_grad_(), forward_ad.make_dual(rois, rois), 2)
        assert not forward_ad.unpack_dual(pooled).tangent.any()


def test_vmap_of_no_members_and_of_an_op_without_gradients():
    boxes = random_boxes(3, 4)
    assert func.vmap(ops.box_iou, (0, None))(boxes[:0], boxes[0, :2]).shape == (0, 4, 2)
    matched = func.vmap(ops.match_boxes, (0, None, None, None))(boxes, boxes[1], 0.7, 0.3)
    assert torch.equal(matched, torch.stack([ops.match_boxes(gt, boxes[1], 0.7, 0.3) for gt in boxes]))


def test_a_derivative_that_is_zero_gives_zeros():
    magnitude = gatherfuse.compile("#[grad(x)] fn magnitude(x: f32[N]) -> f32[N] { out[i] = abs(x[i]); }")
    x = torch.randn(5, requires_grad=True)
    total = magnitude(x).sum()
    for expected in (x.sign(), torch.zeros(5)):
        [slope] = grad(total, x, create_graph=True)
        assert torch.equal(slope, expected)
        total = slope.sum()

    unread = gatherfuse.compile("#[grad(x)] fn unread(x: f64[2]) -> f64[] { let y[i] = x[i]; out = y[7]; }")
    assert gradgradcheck(unread, torch.randn(2, dtype=torch.float64, requires_grad=True))


def test_a_gradient_penalty_through_a_grid():
    def penalty(image, grid):
        warped = functional.grid_sample(image, grid, padding_mode="border", align_corners=False)
        [slope] = grad(warped.tanh().sum(), grid, create_graph=True)
        return (slope.norm(dim=-1) - 1).square().mean()

    leaves = [leaf.mul(0.5).requires_grad_() for leaf in doubles((1, 2, 4, 5), (1, 2, 3, 2))]
    with gatherfuse.patch(grid_sample=True), counting() as grown:
        assert gradcheck(penalty, leaves)
        assert gradgradcheck(penalty, leaves, fast_mode=True)
    assert grown["grid_sample_backward_backward_backward"] > 0


def test_an_eikonal_loss_through_tri_planes():
    def eikonal(planes, points, weights):
        grid = torch.stack([points[:, pair] for pair in ([0, 1], [0, 2], [1, 2])])[:, None]
        distance = functional.softplus(ops.grid_sample(planes, grid).sum(0)[:, 0].T) @ weights
        [normals] = grad(distance.sum(), points, create_graph=True)
        return (normals.norm(dim=1) - 1).square().mean()

    leaves = [leaf.mul(0.4).requires_grad_() for leaf in doubles((3, 2, 4, 4), (5, 3), 2)]
    assert gradcheck(eikonal, leaves)
    assert gradgradcheck(eikonal, leaves, fast_mode=True)


def test_a_vectorised_jacobian_through_the_patched_pyramid():
    def pool(x):
        boxes = [torch.tensor([[1.0, 2, 9, 11]])]
        return tv.MultiScaleRoIAlign(["a", "b"], 1, 2)({"a": x, "b": x[..., ::2, ::2]}, boxes, [(16, 16)])

    x = torch.rand(1, 1, 4, 4)
    expected = jacobian(pool, x, vectorize=True)
    with gatherfuse.patch(), counting() as grown:
        for found in (jacobian(pool, x, vectorize=True), func.jacrev(pool)(x), func.jacfwd(pool)(x)):
            assert_close(found, expected)
    assert grown["multi_scale_roi_align"] == 3
