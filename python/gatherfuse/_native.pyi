from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, final

Formula: TypeAlias = bool | int | float | tuple[Any, ...]

class _Addressed(Protocol):
    def data_ptr(self) -> int: ...

_DType = TypeVar("_DType")
_Tensor = TypeVar("_Tensor", bound=_Addressed)

@final
class Param:
    name: str
    kind: Literal["tensor", "shape", "sizes", "int", "float", "bool", "str"]
    is_list: bool
    sizes: list[Formula]
    default: bool | int | float | str | None
    choices: list[str]

@final
class Output:
    name: str
    dtype: int | None
    dtype_of: int | None
    is_wide: bool
    is_list: bool
    sizes: list[Formula]

@final
class Kernel:
    name: str
    doc: str
    declaration: str
    params: list[Param]
    outputs: list[Output]
    differentiable: list[int]
    launches: int
    compilations: int
    def backward(self) -> Kernel | None: ...
    def backward_for(self, params: Sequence[int]) -> Kernel | None: ...
    def tangent_for(self, params: Sequence[int]) -> Kernel | None: ...
    def keeping(self) -> Kernel | None: ...
    def seeded(self, params: Sequence[int]) -> list[int]: ...
    def dump(self, stage: str, dtype: int) -> str: ...
    def run(
        self,
        args: Sequence[object],
        dtypes: tuple[_DType, ...],
        create: Callable[[tuple[int, ...], tuple[int, ...], _DType], _Tensor],
        threads: int,
        gpu: tuple[int, int] | None,
        budget: int | None,
        channels_last: bool = False,
    ) -> list[_Tensor]: ...
    def plan(
        self, args: Sequence[object], dtypes: tuple[object, ...], threads: int, is_for_gpu: bool
    ) -> tuple[int, int, int | None, object]: ...

def dtypes() -> list[str]: ...
def library() -> list[Kernel]: ...
def compile(source: str) -> list[Kernel]: ...
def check(device: int) -> None: ...
