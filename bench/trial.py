"""Measures one contender on one problem, in a process of its own that has limits on time and memory.

The process is a fork of one that has imported everything and run nothing, so its first call is a true first.
"""

import multiprocessing
import os
import resource
import signal
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection

import numpy as np
import torch

import blocks
import overhead
import sides
from contenders import CONTENDERS, CannotRun
from measures import peak_mib
from problems import Problem
from sides import DIRECTIONS

MEMORY_GIB = 8
# A prime, so that the elements that are compared come from every channel and bin.
SAMPLE_STEP = 101


@dataclass(frozen=True)
class Measured:
    ms: float
    peak_mib: float
    first_ms: float
    #: Some of the result's elements.
    sample: np.ndarray


def run(contender: str, problem: Problem, threads: int, repeats: int, limit: float) -> list[Measured | str]:
    """For each direction, its figures or the reason that there are none. Each may take `limit` seconds."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_report, args=(sender, contender, problem, threads, repeats))
    process.start()
    assert process.pid
    # A compiler that it starts must end with it.
    os.setpgid(process.pid, process.pid)
    sender.close()
    outcomes: list[Measured | str] = []
    try:
        while len(outcomes) < len(DIRECTIONS):
            if not receiver.poll(limit):
                return _ended(outcomes, f"stopped after {limit} s")
            outcomes.append(receiver.recv())
    except EOFError:
        return _ended(outcomes, "its process died")
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.join()
    return outcomes


def _ended(outcomes: list[Measured | str], reason: str) -> list[Measured | str]:
    return [*outcomes, reason, "not tried: the forward did not end"][: len(DIRECTIONS)]


def _report(sender: Connection, contender: str, problem: Problem, threads: int, repeats: int) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_GIB << 30, MEMORY_GIB << 30))
    sides.configure(threads)
    overhead.start_autograd()
    for is_backward in (False, True):
        try:
            sender.send(_measure(contender, problem, is_backward, repeats))
        except CannotRun as reason:
            sender.send(str(reason))
        except (MemoryError, RuntimeError) as error:
            sender.send(f"failed: {type(error).__name__}: {str(error).partition(chr(10))[0]}")


def _measure(contender: str, problem: Problem, is_backward: bool, repeats: int) -> Measured:
    start = time.perf_counter()
    call = CONTENDERS[contender](problem, is_backward)
    # Making a backward call runs a forward, which is no part of it.
    start = time.perf_counter() if is_backward else start
    result = call()
    first_ms = 1000 * (time.perf_counter() - start)
    sample = result.detach().flatten()[::SAMPLE_STEP].numpy().copy()
    del result
    [ms] = blocks.median_ms([call], repeats)
    # A new one holds no memory from earlier calls.
    call = CONTENDERS[contender](problem, is_backward)
    return Measured(ms, peak_mib(lambda: [call()], torch.device("cpu"))[0], first_ms, sample)
