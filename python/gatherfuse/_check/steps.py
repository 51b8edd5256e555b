"""What the check and the benchmark both do with a workload. Each step adds to its row."""

from dataclasses import replace

import torch
from torch import Tensor

from .._registry import stats
from .._timer import median_ms
from .._workloads.case import CPU, Case, Side, detached
from .._workloads.measures import are_identical, compare
from .report import Row

# The further runs whose bits must be the first one's. A race on a GPU shows only now and then.
REPEATS = {"cpu": 2, "cuda": 20}


def _on_cpu(side: Side) -> Side:
    return replace(side, arguments=detached(side.arguments, CPU))


def check_values(case: Case, ours: Side, stock: Side | None, device: torch.device, row: Row) -> list[Tensor]:
    """Gives our results. Stock runs on the CPU, since on a GPU its own results vary."""
    before, results = stats(), ours.results()
    row.faults += ["the patch left the call to stock"] * (case.is_patched and stats() == before)
    if not all(are_identical(ours.results(), results) for _ in range(REPEATS[device.type])):
        row.faults.append("the bits differ from run to run")
    if device.type != "cpu":
        is_right, error = compare(results, _on_cpu(ours).results(), case.tolerance)
        row.faults += [f"{error:.1e} from our result on the CPU"] * (not is_right)
    if stock:
        with row.needing_torchvision("not compared with stock"):
            is_right, row.error = compare(results, _on_cpu(stock).results(), case.tolerance)
            row.faults += [f"{row.error:.1e} from stock's result"] * (not is_right)
    return results


def time_sides(ours: Side, stock: Side | None, device: torch.device, repeats: int, row: Row) -> None:
    calls = {f"ours {direction}": call for direction, call in ours.calls().items()}
    if stock:
        try:
            with row.needing_torchvision("not compared with stock"):
                theirs = {f"stock {direction}": call for direction, call in stock.calls().items()}
                row.ms = median_ms(theirs | calls, repeats, device)
        except torch.OutOfMemoryError:
            row.omissions.append("stock not timed, as it ran out of memory")
    row.ms = row.ms or median_ms(calls, repeats, device)
