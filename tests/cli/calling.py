import io
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess

import pytest

from minicnn.cli import main


def call(*arguments):
    """Like `support.run`, without the cost of a new process."""
    out, errors = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(errors), pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    if isinstance(status := ended.value.code or 0, str):  # as Python does on exit
        print(status, file=errors)
        status = 1
    return CompletedProcess(arguments, status, out.getvalue(), errors.getvalue())
