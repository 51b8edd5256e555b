"""Runs gatherfuse on one problem, in the long-lived process that src/main.rs builds."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from problems import Problem


@dataclass(frozen=True)
class Ours:
    """A process that has loaded a problem, and sleeps between requests."""

    process: subprocess.Popen[str]
    folder: Path

    def seconds(self, direction: str) -> float:
        """The time of one call, measured inside the process."""
        return float(self._ask(direction))

    def result(self, direction: str) -> np.ndarray:
        """The output, or the gradient of the input."""
        self._ask(f"{direction} save")
        return np.asarray(np.load(self.folder / "result.npy"))

    def reply(self) -> str:
        """The next line that the process prints."""
        assert self.process.stdout
        line: str = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"gatherfuse-bench stopped with status {self.process.wait()}")
        return line

    def _ask(self, request: str) -> str:
        print(request, file=self.process.stdin, flush=True)
        return self.reply()


@contextmanager
def start(program: Path, problem: Problem, threads: int) -> Iterator[Ours]:
    """A fresh process, which has compiled nothing yet."""
    with tempfile.TemporaryDirectory() as name:
        folder, options = Path(name), problem.options
        for part, array in (("input", problem.input), ("rois", problem.rois), ("grad", problem.grad)):
            np.save(folder / f"{part}.npy", array)
        aligned = str(options.aligned).lower()
        words = [program, folder, *options.output_size, options.spatial_scale, options.sampling_ratio, aligned, threads]
        with subprocess.Popen(list(map(str, words)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
            ours = Ours(child, folder)
            ours.reply()
            yield ours
