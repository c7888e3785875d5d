"""python -m benchmarks [PART ...]: minicnn beside its peers, answers checked first."""

import argparse
import importlib
import os
import platform
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

PARTS = "training", "decoding", "trees", "bert", "ops", "engine", "checks", "ranks"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; gpu; calls"
    )
    parser.add_argument("--quick", action="store_true", help="only the main workloads")
    parser.add_argument("--multi30k", type=Path, help="the folder that holds Multi30k's tok/")
    parser.add_argument(
        "--fairseq", type=Path, help="a fairseq model of it; see docs/benchmarks.md"
    )
    parser.add_argument("--plot", type=Path, help="where to draw the time against the depth")
    options = parser.parse_args()

    cpuinfo = Path("/proc/cpuinfo")
    cpu = (
        cpuinfo.read_text().partition("model name\t: ")[2].split("\n")[0]
        if cpuinfo.exists()
        else ""
    )
    print(f"{cpu or platform.machine()}, {os.cpu_count()} cores; NumPy {np.__version__}", end="")
    for blas in threadpool_info():
        print(
            f" on {blas['internal_api']} {blas['version']}, kernel {blas.get('architecture')}",
            end="",
        )
    print("\nEach row: minicnn's cost | a peer's cost: how many times minicnn's that is")
    for part in options.parts or PARTS:
        module = importlib.import_module(f"benchmarks.{part}")
        print(f"\n{part}: {module.__doc__}")
        module.run(options)
