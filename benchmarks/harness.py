"""Timing, checking and printing, shared by the benchmarks."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np


def seconds(*functions, budget=0.3, rounds=2):
    """The median time of each function. They take turns, so that drift affects them alike."""
    times = [[] for _ in functions]
    for _ in range(rounds):
        for function, found in zip(functions, times):
            time.sleep(0.12)  # until the last contender's threads stop spinning
            if not found:
                function()
            deadline = time.perf_counter() + budget / rounds
            while (start := time.perf_counter()) < deadline:
                function()
                found.append(time.perf_counter() - start)
    return [statistics.median(found) for found in times]


def agree(what, ours, theirs, tolerance=1e-3, share=1.0):
    """Stop unless the answers match. `share` < 1 admits tokens that round to another route."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    close = abs(ours - theirs) <= tolerance * abs(theirs).max()
    if ours.shape != theirs.shape or not close.mean() >= share:
        raise SystemExit(f"{what}: the answers differ in {1 - close.mean():.2%} of the elements")


def row(label, ours, *peers, unit="ms"):
    """Each peer is (name, its cost, the target for its cost over ours or None)."""
    scale = {"ms": 1e3, "µs": 1e6}.get(unit, 1)
    cells = [f"{label:46}{ours * scale:9.4g} {unit:3}"]
    for name, cost, target in peers:
        verdict = (
            ""
            if target is None
            else f" ({'meets' if cost / ours >= target else 'MISSES'} {target:.3g}x)"
        )
        cells.append(f"{name} {cost * scale:.4g}: {cost / ours:.2f}x{verdict}")
    print(" | ".join(cells), flush=True)


def isolated(function, *arguments):
    """(the result, peak memory in MB) from a fresh process, which shares no threads with us."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak_memory, function, arguments).result()


def _with_peak_memory(function, arguments):
    result, status = function(*arguments), Path("/proc/self/status")
    peak = status.read_text().split("VmHWM:")[1].split()[0] if status.exists() else "nan"
    return result, float(peak) / 1024
