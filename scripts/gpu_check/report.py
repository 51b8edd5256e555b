"""The rows, and their summary. That is short whatever happened and ends with the failures, so that its tail will do."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

# In characters.
TABLE, DETAIL, ALL_FAILURES = 8200, 200, 2800


@dataclass
class Row:
    #: `PART:NAME`, or a part.
    check: str
    status: Literal["ok", "skipped", "FAILED"] = "ok"
    detail: str = ""


def summary(table: str, rows: list[Row]) -> str:
    failures = _failures([row for row in rows if row.status == "FAILED"])
    return "\n\n".join(filter(None, (_clipped(table.strip(), TABLE), _counts(rows), failures))) + "\n"


def _clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def _counts(rows: list[Row]) -> str:
    parts = defaultdict[str, Counter[str]](Counter)
    for row in rows:
        detail = f" ({_clipped(row.detail, DETAIL // 2)})" if row.detail and row.status != "FAILED" else ""
        parts[row.check.partition(":")[0]][row.status + detail] += 1
    return "\n".join(f"{part}: {', '.join(f'{n} {what}' for what, n in each.items())}" for part, each in parts.items())


def _failures(rows: list[Row]) -> str:
    """Those with one cause stand under it, and the rarest causes come first, so that a flood hides no other."""
    if not rows:
        return "Nothing failed."
    causes = defaultdict(list)
    for row in rows:
        causes[_clipped(row.detail, DETAIL)].append(row.check)
    lines = [
        (f"{cause}\n" * (position == 0) + f"    {check}")
        for cause, checks in sorted(causes.items(), key=lambda cause: len(cause[1]))
        for position, check in enumerate(checks)
    ]
    shown = sum(length <= ALL_FAILURES for length in accumulate(len(line) + 1 for line in lines))
    rest = [f"and {len(lines) - shown} more, which results.json names"] * (shown < len(lines))
    return "\n".join([f"{len(rows)} FAILED:", *lines[:shown], *rest])
