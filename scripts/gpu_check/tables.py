"""The rows as text. The summary is short whatever happened and ends with the failures, so that its tail will do."""

from collections import Counter, defaultdict
from itertools import accumulate

from report import Row

SIDES = {"ours": "ours ms", "peer": "peer ms", "unfused": "unfused", "deterministic": "determ."}
# In characters.
TIMED_DETAIL, OTHER_DETAIL, ALL_FAILURES = 36, 100, 3000


def summary(rows: list[Row]) -> str:
    timed = [row for row in rows if row.milliseconds or row.launches]
    others = [row for row in rows if row not in timed and row.status != "FAILED" and not row.group]
    notes = [f"{row.check}: {row.status}, {_clipped(row.detail, OTHER_DETAIL)}" for row in others]
    sections = _times(timed), [*notes, *_groups(rows)], _failures([row for row in rows if row.status == "FAILED"])
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def launches(rows: list[Row]) -> str:
    """The launches of each call by kernel, longest first."""
    lines = [f"{'total us':>12}{'longest':>10}{'count':>7}  kernel"]
    for row in rows:
        kernels = defaultdict(list)
        for name, microseconds in row.launches:
            kernels[name].append(microseconds)
        lines += [row.check] * bool(kernels)
        for name, times in sorted(kernels.items(), key=lambda kernel: -sum(kernel[1])):
            lines.append(f"{sum(times):12.1f}{max(times):10.1f}{len(times):7}  {_clipped(name, OTHER_DETAIL)}")
    return "\n".join(lines) + "\n"


def _clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def _times(rows: list[Row]) -> list[str]:
    if not rows:
        return []
    width = max(len(row.check) for row in rows)
    lines = [" " * width + "".join(f"{title:>8}" for title in (*SIDES.values(), "speed")) + " launches"]
    for row in rows:
        times = row.milliseconds
        cells = [f"{times[side]:.4g}" if side in times else "-" for side in SIDES]
        cells.append(f"{times['peer'] / times['ours']:.2f}x" if times.get("ours") and "peer" in times else "-")
        detail = _clipped(row.detail, TIMED_DETAIL) if row.status == "ok" else row.status
        lines.append(
            f"{row.check:{width}}{''.join(f' {cell:>7}' for cell in cells)} {len(row.launches) or '-':>3} {detail}"
        )
    return lines


def _groups(rows: list[Row]) -> list[str]:
    groups = defaultdict[str, Counter[str]](Counter)
    for row in rows:
        if row.group:
            groups[row.group][f"skipped ({row.detail})" if row.status == "skipped" else row.status] += 1
    return [f"{group}: " + ", ".join(f"{n} {what}" for what, n in counts.items()) for group, counts in groups.items()]


def _failures(rows: list[Row]) -> list[str]:
    """Those with one cause stand under it, and the rarest causes come first, so that a flood hides no other."""
    if not rows:
        return ["Nothing failed."]
    causes = defaultdict(list)
    for row in rows:
        causes[_clipped(row.detail, 2 * OTHER_DETAIL)].append(row.check)
    lines = [
        (f"{cause}\n" * (position == 0) + f"    {check}")
        for cause, checks in sorted(causes.items(), key=lambda cause: len(cause[1]))
        for position, check in enumerate(checks)
    ]
    shown = sum(length <= ALL_FAILURES for length in accumulate(len(line) + 1 for line in lines))
    rest = [f"and {len(lines) - shown} more, which results.json names"] * (shown < len(lines))
    return [f"{len(rows)} FAILED:", *lines[:shown], *rest]
