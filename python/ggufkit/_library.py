"""Calling the C library: errors, options, handles and callbacks."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from itertools import count, takewhile
from numbers import Integral, Real
from pathlib import Path
from types import TracebackType
from typing import Any

from ._declarations import ffi as ffi

lib = ffi.dlopen(str(Path(__file__).with_name("libggufkit.so").resolve()))

Name = str | os.PathLike[str]
Progress = Callable[[str, float], object]
"""Is called about ten times a second, with the present work and the share that is done. An exception stops the work."""

# The keywords for those of the library's options that have other names here.
KEYWORDS = {
    "calibration_text": "`calibration`",
    "chunk_tokens": "`context`",
    "gk_calibrate": "calibrate(covariance=True)",
    "gk_check_weights": "check(deep=True)",
    "gk_mix_name": "'ggufkit quantize --help'",
    "replace": "`force`",
}


class Error(Exception):
    """A failure. Its `kind` is "io", "format", "unsupported", "argument", "exists", "busy", "device" or "memory"."""

    def __init__(self, message: str, kind: str = "argument") -> None:
        super().__init__(message)
        self.kind = kind


class ModelWarning(UserWarning):
    """Something that did not stop the work."""


def text_of(pointer: Any) -> str:
    return os.fsdecode(ffi.string(pointer))


def version() -> str:
    return text_of(lib.gk_version())


def message_of(pointer: Any) -> str:
    keywords = {name.encode(): ffi.new("char[]", keyword.encode()) for name, keyword in KEYWORDS.items()}
    spell = ffi.callback("const char *(void *, const char *)", lambda _, id: keywords.get(ffi.string(id), ffi.NULL))
    message = ffi.new("char[4096]")
    lib.gk_message_respell(message, len(message), pointer, spell, ffi.NULL)
    return text_of(message)


def items_of(function: Any, *arguments: object) -> Iterator[Any]:
    """Walks a list of the library's, which ends with NULL."""
    return takewhile(bool, (function(*arguments, index) for index in count()))


def call(function: Any, *arguments: object) -> None:
    error = ffi.new("gk_error *")
    if status := function(*arguments, error):
        kind = ffi.string(ffi.cast("gk_status", status)).removeprefix("GK_ERR_").lower()
        raise Error(message_of(error.message), kind)


def c_text(text: Name) -> Any:
    if b"\0" in (encoded := os.fsencode(text)):
        raise Error(f"{os.fspath(text)!r} holds a NUL")
    return ffi.new("char[]", encoded)


def load_runner(runner: Any, error: Any) -> int:
    """Has OpenMP, which reads this variable as it loads, spin as briefly as under the command."""
    is_chosen = "OMP_WAIT_POLICY" in os.environ or "GOMP_SPINCOUNT" in os.environ
    if not is_chosen:
        os.environ["GOMP_SPINCOUNT"] = "300"
    try:
        return int(lib.gk_runner_load(runner, error))
    finally:
        if not is_chosen:
            os.environ.pop("GOMP_SPINCOUNT", None)


class Job(ExitStack):
    """Owns what some calls need, and carries an exception from a callback, such as Ctrl-C's, across the library."""

    def __init__(self, progress: Progress | None = None) -> None:
        super().__init__()
        self._progress = progress
        self._kept: list[object] = []
        self._exception: BaseException | None = None
        self._warnings: list[str] = []
        self.warn = self._wrap("void(void *, const char *)", lambda _, text: self.add_warning(text))
        self.report = self._wrap("bool(void *, const char *, double)", lambda _, s, x: self._report(text_of(s), x))
        self.load_runner = self._wrap("gk_status(gk_runner **, gk_error *)", load_runner, error=lib.GK_ERR_CANCELLED)
        stops = self._wrap("bool(void *)", lambda _: self._exception is not None, error=True)
        http = self.options("gk_http_options", warn=self.warn, is_cancelled=stops)
        self.transport = self.make("gk_transport", lib.gk_transport_http, http, free=lib.gk_transport_http_free)

    def _wrap(self, signature: str, function: Callable[..., object], **more: object) -> Any:
        def keep(kind: type, exception: BaseException, traceback: TracebackType | None) -> None:
            self._exception = self._exception or exception

        self._kept.append(callback := ffi.callback(signature, function, onerror=keep, **more))
        return callback

    def _report(self, stage: str, fraction: float) -> bool:
        self.give_warnings()
        if self._progress and not self._exception:
            self._progress(stage, fraction)
        return self._exception is None

    def counter(self, stage: str) -> Any:
        """A callback for progress that is a count."""
        signature = "bool(void *, uint64_t, uint64_t)"
        return self._wrap(signature, lambda _, done, total: self._report(stage, done / total if total else 1))

    def add_warning(self, text: Any) -> None:
        self._warnings.append(message_of(text))

    def call(self, function: Any, *arguments: object) -> None:
        try:
            call(function, *arguments)
        except Error:
            if not self._exception:
                self.give_warnings()
                raise
        if exception := self._exception:
            self._exception = None
            raise exception
        self.give_warnings()

    def give_warnings(self) -> None:
        while self._warnings:
            warnings.warn(self._warnings.pop(0), ModelWarning, stacklevel=3)

    def make(self, kind: str, function: Any, *arguments: object, free: Any = None) -> Any:
        """Calls a function that gives a handle, which lasts as long as the job."""
        handle = ffi.new(f"{kind} **")
        if free:
            self.callback(lambda: free(handle[0]))
        self.call(function, *arguments, handle)
        return handle[0]

    def _to_c(self, value: object) -> object:
        if isinstance(value, str | os.PathLike):
            value = c_text(value)
        elif isinstance(value, list):
            value = ffi.new("char *[]", [*map(self._to_c, value), ffi.NULL])
        self._kept.append(value)
        return value

    def options(self, kind: str, **fields: object) -> Any:
        """Fills in a struct that starts with its size. A field that is None keeps its default."""
        options = ffi.new(f"{kind} *", {"size": ffi.sizeof(kind)})
        for name, value in fields.items():
            try:
                if value is not None:
                    setattr(options, name, self._to_c(value))
            except (OverflowError, TypeError):
                raise Error(f"`{name}` cannot be {value!r}") from None
        self._kept.append(options)
        return options

    def backend(self, name: str) -> Any:
        return self.make("gk_backend", lib.gk_backend_open, c_text(name), free=lib.gk_backend_close)

    def checkpoint_options(self, types: str | None = None) -> Any:
        return self.options("gk_checkpoint_options", transport=self.transport, warn=self.warn, types=types)

    def open(self, name: Name, types: str | None = None) -> Any:
        options = self.checkpoint_options(types)
        return self.make("gk_model", lib.gk_model_open_either, c_text(name), options, free=lib.gk_model_close)

    def runner(self) -> Any:
        return self.make("const gk_runner", load_runner)


def flags_of(prefix: str, **wanted: bool) -> int:
    return sum(getattr(lib, f"{prefix}_{name.upper()}") for name, is_set in wanted.items() if is_set)


def rules_of(tensor_types: Mapping[str, str] | None, recipe: Name | None) -> list[str]:
    rules = [f"(?:{pattern})={kind}" for pattern, kind in (tensor_types or {}).items()]
    return rules + ([f"@{os.fspath(recipe)}"] if recipe else [])


def overrides_of(metadata: Mapping[str, str | bool | int | float] | None) -> list[str]:
    def typed(value: object) -> str:
        if isinstance(value, bool):
            return f"bool:{str(value).lower()}"
        return f"{'int' if isinstance(value, Integral) else 'float' if isinstance(value, Real) else 'str'}:{value}"

    return [f"{key}={typed(value)}" for key, value in (metadata or {}).items()]
