"""The rows of the check, as workers send them."""

import json
import traceback
from dataclasses import asdict, dataclass, field
from typing import Literal, get_args

# The runs whose bits must all be the same.
EQUAL_RUNS = 20
PREFIX = "row: "

#: Of several rows for one check, the later of these wins. A time alone passes nothing.
Status = Literal["skipped", "timed", "ok", "FAILED"]


@dataclass
class Row:
    check: str
    status: Status = "ok"
    detail: str = ""
    milliseconds: dict[str, float] = field(default_factory=dict)
    #: The name and the microseconds of each, in order.
    launches: list[tuple[str, float]] = field(default_factory=list)
    #: The table only counts the rows of a group, but for those that fail.
    group: str | None = None

    def send(self) -> None:
        print(PREFIX + json.dumps(asdict(self)), flush=True)


def lines_after(prefix: str, output: str) -> list[str]:
    """Without a last line that was cut short."""
    return [line.removeprefix(prefix) for line in output.split("\n")[:-1] if line.startswith(prefix)]


def received(output: str) -> list[Row]:
    return [Row(**json.loads(line)) for line in lines_after(PREFIX, output)]


def merged(rows: list[Row]) -> list[Row]:
    """Joins the rows that several workers sent for one check."""
    checks: dict[str, Row] = {}
    for row in rows:
        whole = checks.setdefault(row.check, Row(row.check, row.status, group=row.group))
        whole.status = max(whole.status, row.status, key=get_args(Status).index)
        whole.detail = "; ".join(filter(None, (whole.detail, row.detail)))
        whole.milliseconds.update(row.milliseconds)
        whole.launches += row.launches
    return list(checks.values())


def brief(error: BaseException) -> str:
    """One line for the table. The whole traceback goes to the log."""
    traceback.print_exception(error)
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
