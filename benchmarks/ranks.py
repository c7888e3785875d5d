"""Two MPI ranks of one thread, beside one process of two."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .harness import agree, row


def train(multi30k, launcher, threads):
    files = [
        multi30k / f"tok/{part}.lc.norm.tok.{x}" for part in ("train", "val") for x in ("de", "en")
    ]
    recipe = "--tokenizer words --min-count 2 --max-tokens 4000 --dropout 0 --max-steps 25"
    with tempfile.TemporaryDirectory() as out:
        data = "--train", *files[:2], "--valid", *files[2:], "--out", out
        command = *launcher, sys.executable, "-m", "minicnn", "train", *data, *recipe.split()
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        subprocess.run(command, env=environment, check=True, capture_output=True)
        log = [json.loads(line) for line in (Path(out) / "log.jsonl").read_text().splitlines()]
    return [record["loss"] for record in log], (log[-1]["seconds"] - log[4]["seconds"]) / 20


def run(options):
    if not options.multi30k or not shutil.which("mpiexec"):
        print("(needs --multi30k and mpiexec)")
        return
    losses, threads = train(options.multi30k, [], 2)
    same_losses, ranks = train(options.multi30k, ["mpiexec", "-n", "2"], 1)
    agree("ranks", same_losses, losses)
    row("step, Multi30k words, two ranks", ranks, ("two threads", threads, None))
