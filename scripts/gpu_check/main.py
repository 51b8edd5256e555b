"""Checks and times gatherfuse on a GPU. Prints a summary, and saves it with the results, the launches and a log."""

import argparse
import json
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import report
import suites
import tables
import workers
from processes import BUNDLE, Launcher
from report import Row

# The parts of each stage, and its share of the time that is left. The first stage runs many processes side by side.
# The others are timed, so each has the GPU to itself.
UNTIMED = ("torch", "suite", "memcheck", "random", "racecheck")
STAGES = {UNTIMED: 19, ("roi_align",): 6, ("ops",): 20, ("launches",): 5, ("deterministic",): 4}
# The most that one test or case may take, as a share of the whole time.
CASE_SHARE = 1 / 6


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check"), help="the folder for the four files")
    parts = ", ".join((*suites.PARTS, *workers.PARTS))
    only = f"a part ({parts}), a workload, or PART:NAME for a test, a module of tests, a seed or a case"
    parser.add_argument("--only", nargs="+", action="extend", default=[], metavar="WHAT", help=only)
    parser.add_argument("--seconds", type=int, default=540, help="the time for all of it (default: 540)")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses the parts in torch")
    parser.add_argument("--driver", type=Path, help="a stand-in for libcuda, which rehearses the probe and the suites")
    return parser


def selects(word: str, part: str, name: str) -> bool:
    is_workload = part in workers.PARTS and word == name
    return word == part or is_workload or f"{part}:{name}::".startswith(word.rstrip(":") + "::")


def probe(launcher: Launcher, environment: dict[str, str]) -> Row:
    done = launcher.run("driver", [sys.executable, str(BUNDLE / "probe.py")], launcher.deadline(), **environment)
    if done.failure:
        return Row("driver", "FAILED", f"the driver cannot run PTX, so nothing else was tried: {done.failure}")
    return Row("driver", detail=done.output.strip())


def check(options: argparse.Namespace) -> Iterator[list[Row]]:
    """Gives the rows of each step as it ends."""
    end = time.monotonic() + options.seconds
    launcher = Launcher(options.out / "log.txt", options.seconds * CASE_SHARE)
    environment = {"LD_PRELOAD": str(options.driver.resolve())} if options.driver else {}
    in_rust, in_torch = suites.Suites(launcher, environment), workers.Workers(launcher, options.device)
    are_suites = [word.partition(":")[0] in suites.PARTS for word in options.only] or [True, False]

    if any(are_suites) or options.device == "cuda":
        yield [driver := probe(launcher, environment)]
        if driver.status == "FAILED":
            return
    known = {part: suites.names(part) for part in suites.PARTS}
    if not all(are_suites):
        python, cases = in_torch.survey()
        known |= cases
        yield [python]
    for word in options.only:
        if not any(selects(word, part, name) for part in known for name in known[part]):
            yield [Row(word, "FAILED", "--only names no part, workload or test")]
    chosen = {
        part: [name for name in names if any(selects(word, part, name) for word in options.only or [part])]
        for part, names in known.items()
    }

    stages = {parts: share for parts, share in STAGES.items() if any(map(chosen.get, parts))}
    for parts in list(stages):
        now = time.monotonic()
        deadline = now + (end - now) * stages[parts] / sum(stages.values())
        del stages[parts]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            jobs = []
            for part in filter(chosen.get, parts):
                if part in workers.PARTS:
                    jobs.append(pool.submit(in_torch.run, part, chosen[part], deadline))
                else:
                    batches = suites.batches(part, chosen[part])
                    jobs += [pool.submit(in_rust.run, part, batch, deadline) for batch in batches]
        rows = [row for job in jobs for row in job.result()]
        failed, seconds = sum(row.status == "FAILED" for row in rows), time.monotonic() - now
        print(f"{', '.join(filter(chosen.get, parts))}: {failed} failed in {seconds:.0f} s", file=sys.stderr)
        yield rows


def main() -> int:
    options = parser().parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    rows: list[Row] = []
    for step in check(options):
        rows = report.merged(rows + step)
        (options.out / "results.json").write_text(json.dumps({"rows": [asdict(row) for row in rows]}, indent=1) + "\n")
        (options.out / "summary.txt").write_text(tables.summary(rows))
        (options.out / "launches.txt").write_text(tables.launches(rows))
    print(tables.summary(rows), end="")
    return int(any(row.status == "FAILED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
