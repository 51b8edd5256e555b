"""Prints the benchmark's tables for the workloads of `detection`."""

import torch

import blocks
from detection import CASES
from measures import peak_mib
from sides import verdict

CPU = torch.device("cpu")


def check_values(names: list[str]) -> list[bool]:
    print("\nResults against the peer's: torch or torchvision, or the usual torch code where they have no such op")
    verdicts = []
    for name in names:
        case = CASES[name]
        if case.tolerance is not None:
            is_right, detail = case.compare(*(call() for call in case.build(CPU)))
            print(f"{name:18}{detail:16}{'ok' if is_right else 'WRONG'}", flush=True)
            verdicts.append(is_right)
    return verdicts


def measure(names: list[str], repeats: int) -> None:
    print(f"\nMedians of about {repeats} calls, and peak resident memory.")
    print("crowd_match_5000's peer is our crowd_match")
    times = f"{'peer ms':>10}{'ours ms':>10}{'ratio':>8}{'target':>8}"
    print(f"{'':18}{times}{'peer MiB':>17}{'ours MiB':>10}{'results':>10}{'limit':>8}")
    for name in names:
        case = CASES[name]
        ours, peer = case.build(CPU)
        ours()
        (peer_mib, _), (our_mib, results_mib) = peak_mib(peer, CPU), peak_mib(ours, CPU)
        peer_ms, our_ms = blocks.median_ms([peer, ours], repeats * case.turns)
        ratio, limit = peer_ms / our_ms, results_mib + case.spare_mib
        target = f"{case.speedup:8.2g} {verdict(ratio >= case.speedup)}" if case.speedup else ""
        memory = f"{peer_mib:10.0f}{our_mib:10.1f}{results_mib:10.1f}{limit:8.1f} {verdict(our_mib <= limit)}"
        print(f"{name:18}{peer_ms:10.2f}{our_ms:10.2f}{ratio:8.3g}{target:15}{memory}".rstrip(), flush=True)
