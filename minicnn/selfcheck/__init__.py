"""A check for every built-in op, model and twin. `minicnn check` runs them, and so do the tests."""

from collections.abc import Iterator
from typing import Any

from ..checks import Report, gradcheck
from ..checks.draws import Draw
from .cases import model_and_mask_cases, op_cases
from .twins import check_twins, twin_cases


def run_all(seed: int = 0) -> Iterator[tuple[str, str, Report]]:
    """(what was checked, by which check, the report), on the default device."""
    cases: dict[tuple[str, Any], Any] = {
        (name, gradcheck): case for name, case in op_cases(Draw(seed)).items()
    }
    cases |= model_and_mask_cases(Draw(seed))
    cases |= {(name, check_twins): (work,) for name, work in twin_cases(Draw(seed)).items()}
    for (name, check), case in cases.items():
        yield name, check.__name__, check(*case)
