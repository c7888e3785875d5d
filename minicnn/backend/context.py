"""Settings that hold for one block of code, in one thread."""

import functools
import inspect
from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import Any


class setting:
    """Gives a variable a value inside a `with` block, or inside a function that it decorates."""

    def __init__(self, variable: ContextVar[Any], value: object) -> None:
        self.variable, self.value = variable, value

    def __enter__(self) -> None:
        self.token = self.variable.set(self.value)

    def __exit__(self, *_: object) -> None:
        self.variable.reset(self.token)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{function.__name__} is async: use a `with` block inside it")

        def inside(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
            with setting(self.variable, self.value):
                return function(*arguments, **options)

        def call(*arguments: Any, **options: Any) -> Any:
            result = inside(function, *arguments, **options)
            return resumed(result) if inspect.isgenerator(result) else result

        def resumed(steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
            """A generator's body runs after the call, and its caller runs between the steps."""
            resume: Callable[..., Any] = steps.send
            message: Any = None
            while True:
                try:
                    item = inside(resume, message)
                except StopIteration as end:
                    return end.value
                try:
                    resume, message = steps.send, (yield item)
                except BaseException as error:
                    resume, message = steps.throw, error

        return functools.wraps(function)(call)
