"""The Rust suites on the GPU, plain and under compute-sanitizer."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from itertools import takewhile

from processes import BUNDLE, Finished, Launcher
from report import Row

# In the order in which they start.
PARTS = ("suite", "memcheck", "random", "racecheck")
SEEDS = 64
# The plain tests that share a process, and so the time that it takes to open the GPU.
BATCH = 6
# Between them they launch every schedule: tap tables; sorted, copied and ragged scatters; and block reductions.
SANITISED = ("schedules::", "scatters::", "values::reductions::", "suite::matching::")
SANITISER_REFUSAL = "Device not supported"
NOT_RUN = "the test did not run"


def names(part: str) -> list[str]:
    if part == "random":
        return [str(seed) for seed in range(SEEDS)]
    listing = subprocess.run([BUNDLE / "suites/cuda", "--list"], capture_output=True, text=True, check=True).stdout
    tests = [line.removesuffix(": test") for line in listing.splitlines() if line.endswith(": test")]
    return tests if part == "suite" else [test for test in tests if test.startswith(SANITISED)]


def batches(part: str, names: list[str]) -> list[list[str]]:
    size = BATCH if part == "suite" else 1
    return [names[first : first + size] for first in range(0, len(names), size)]


@dataclass(frozen=True)
class Suites:
    launcher: Launcher
    #: What makes a process use the driver under test.
    environment: dict[str, str]

    def run(self, part: str, names: list[str], deadline: float) -> list[Row]:
        if part == "suite":
            return self._in_turn(names, deadline)
        return [self._alone(part, name, deadline) for name in names]

    def _in_turn(self, names: list[str], deadline: float) -> list[Row]:
        """The first test that does not pass is to blame, and those after it get a new process."""
        rows: list[Row] = []
        # The order in which they run.
        names = sorted(names)
        while names:
            done = self._launch(f"suite, from {names[0]}", [str(BUNDLE / "suites/cuda"), *names], deadline)
            passes = re.findall(r"^test (\S+) (?:- should panic )?\.\.\. ok$", done.output, re.MULTILINE)
            passed = list(takewhile(passes.__contains__, names[:-1] if done.failure else names))
            rows += [Row(f"suite:{name}") for name in passed]
            if names := names[len(passed) :]:
                rows.append(Row(f"suite:{names.pop(0)}", "FAILED", done.failure or NOT_RUN))
        return rows

    def _alone(self, part: str, name: str, deadline: float) -> Row:
        check = f"{part}:{name}"
        if part == "random":
            command = [str(BUNDLE / "suites/random"), "random_programs_agree_in_every_mode", "--nocapture"]
            done = self._launch(check, command, deadline, GATHERFUSE_RANDOM_PROGRAMS=f"{name}..{int(name) + 1}")
        elif sanitiser := shutil.which("compute-sanitizer"):
            command = [sanitiser, "--tool", part, "--error-exitcode", "1", str(BUNDLE / "suites/cuda"), name]
            done = self._launch(check, command, deadline)
            if SANITISER_REFUSAL in done.output:
                return Row(check, "skipped", "compute-sanitizer does not support this device")
        else:
            return Row(check, "skipped", "compute-sanitizer is not on the path")
        failure = done.failure or (None if "ok. 1 passed" in done.output else NOT_RUN)
        return Row(check, "FAILED" if failure else "ok", failure or "")

    def _launch(self, title: str, command: list[str], deadline: float, **environment: str) -> Finished:
        command = [*command, "--exact", "--include-ignored", "--test-threads=1"]
        environment |= {**self.environment, "GATHERFUSE_TEST_GPU": "1"}
        return self.launcher.run(title, command, min(deadline, self.launcher.deadline()), **environment)
