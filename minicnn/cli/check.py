"""Checking the package itself."""

from ..backend import default_device, to_device, using_device
from .options import Commands


def declare(commands: Commands) -> None:
    commands.add(check, "--device")


def check(device: str | None = None) -> bool:
    """run gradient and mask checks on every built-in op and model, and check their twins"""
    from ..selfcheck import run_all

    failures = []
    with using_device(device or default_device()):
        to_device(0, default_device())  # a missing GPU is reported before the table starts
        print(f"{'op or model':24}{'check':15}{'verdict':14}relative error")
        for name, kind, report in run_all():
            error = f"{report.error:.0e}" if kind in ("gradcheck", "check_twins") else ""
            print(f"{name:24}{kind:15}{report.verdict:14}{error}".rstrip(), flush=True)
            failures += [] if report else [f"\n{name}: {report}"]
    print(*failures or ["\nAll checks pass."], sep="\n")
    return bool(failures)
