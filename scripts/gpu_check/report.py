"""The rows of the check, as workers send them and as they are printed."""

import json
import traceback
from dataclasses import asdict, dataclass, field
from typing import Literal

SIDES = ("ours", "atomic", "deterministic", "unfused", "peer")
# The runs whose bits must all be the same.
EQUAL_RUNS = 20
PREFIX = "row: "


@dataclass
class Row:
    check: str
    status: Literal["ok", "FAILED", "skipped"] = "ok"
    detail: str = ""
    milliseconds: dict[str, float] = field(default_factory=dict)

    def send(self) -> None:
        print(PREFIX + json.dumps(asdict(self)), flush=True)


def received(output: str) -> list[Row]:
    return [Row(**json.loads(line.removeprefix(PREFIX))) for line in output.splitlines() if line.startswith(PREFIX)]


def merged(rows: list[Row]) -> list[Row]:
    """Joins the rows that several workers sent for one check."""
    checks: dict[str, Row] = {}
    for row in rows:
        whole = checks.setdefault(row.check, Row(row.check, row.status))
        whole.status = max(whole.status, row.status, key=("skipped", "ok", "FAILED").index)
        whole.detail = "; ".join(filter(None, (whole.detail, row.detail)))
        whole.milliseconds.update(row.milliseconds)
    return list(checks.values())


def table(rows: list[Row]) -> str:
    width = max(len(row.check) for row in rows) + 2
    lines = ["check".ljust(width) + "status " + "".join(f"{side + ' ms':>18}" for side in SIDES)]
    for row in rows:
        times = (f"{row.milliseconds[side]:.3f}" if side in row.milliseconds else "-" for side in SIDES)
        lines.append(f"{row.check:{width}}{row.status:7}{''.join(f'{time:>18}' for time in times)}  {row.detail}")
    return "\n".join(line.rstrip() for line in lines)


def brief(error: BaseException) -> str:
    """One line for the table. The whole traceback goes to the log."""
    traceback.print_exception(error)
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
