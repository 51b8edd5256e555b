"""An op under `torch.vmap`, and under the older batching of `is_grads_batched`: one call for each member."""

from typing import Any

import torch
from torch import Tensor

from ._fake import fake_outputs
from ._op import Op
from ._private import is_legacy_batched, legacy_batched, legacy_unbatched, tree_leaves, tree_map, tree_map_only

# The older batching has so many levels, and cannot be asked for a tensor's.
_LEGACY_LEVELS = 64


def under_vmap(op: Op, batch: Any, dims: Any, *packed: Any) -> tuple[Any, int]:
    return _in_turn(op, batch.batch_size, dims, packed), 0


def under_legacy_vmap(op: Op, *packed: Any) -> Any:
    """Takes off the innermost level. Torch does the same by itself for an op without lists of tensors."""

    def size_at(level: int, arg: Any) -> int:
        """Zero if `arg` is not batched at that level."""
        is_batched = isinstance(arg, Tensor) and is_legacy_batched(arg)
        return len(legacy_unbatched(arg, level, 0)) if is_batched else 0

    found = ((level, size_at(level, arg)) for level in reversed(range(_LEGACY_LEVELS)) for arg in tree_leaves(packed))
    level, size = next((level, size) for level, size in found if size)
    dims = tree_map(lambda arg: 0 if size_at(level, arg) else None, packed)
    packed = tree_map(lambda dim, arg: arg if dim is None else legacy_unbatched(arg, level, size), dims, packed)
    return tree_map_only(Tensor, lambda output: legacy_batched(output, level), _in_turn(op, size, dims, packed))


def _in_turn(op: Op, size: int, dims: Any, packed: tuple[Any, ...]) -> Any:
    """The outputs, with the batch first. `dims` has the axis of the batch in each argument, or None."""
    if size == 0:
        shapes = tree_map(lambda dim, arg: arg if dim is None else arg.sum(dim, dtype=arg.dtype), dims, packed)
        args = op.from_dispatcher(shapes)
        return op.returned([output.new_empty(0, *output.shape) for output in fake_outputs(op, args)], args)
    # The backward of one `unbind` is linear in the batch, where that of a `select` for each member is not.
    slices = tree_map(lambda dim, arg: arg if dim is None else iter(arg.unbind(dim)), dims, packed)
    overload = op.overload()
    results = [
        overload(*tree_map(lambda dim, arg: arg if dim is None else next(arg), dims, slices)) for _ in range(size)
    ]
    return tree_map(lambda *parts: torch.stack(parts), *results)
