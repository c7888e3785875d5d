"""Standard output and standard error: lost results are a failure, and lost remarks are not."""

import contextlib
import io
import os
import sys
from typing import Any


class _Results(io.FileIO):
    lost = False

    def write(self, data: Any) -> int:
        if self.lost:  # already reported, and Python tries again at exit
            return len(data)
        try:
            return super().write(data)
        except OSError as error:
            self.lost, error.filename = True, "standard output"
            raise


class _Remarks(io.FileIO):
    def write(self, data: Any) -> int:
        with contextlib.suppress(OSError):
            super().write(data)
        return len(data)


def set_up_streams() -> None:
    """Streams that the caller has replaced, as tests and notebooks do, are left alone."""
    while (spare := os.open(os.devnull, os.O_RDONLY)) <= 2:
        pass  # a stream was closed: no file may take its number, and writing to it must fail
    os.close(spare)
    if sys.stdout is sys.__stdout__:  # buffered, since only a buffer finishes a short write
        results = io.BufferedWriter(_Results(1, "w", closefd=False))
        sys.stdout = io.TextIOWrapper(results, "utf-8", line_buffering=os.isatty(1))
    if sys.stderr is sys.__stderr__:
        remarks = _Remarks(2, "w", closefd=False)
        encoding = getattr(sys.stderr, "encoding", None)
        sys.stderr = io.TextIOWrapper(remarks, encoding, "backslashreplace", write_through=True)
