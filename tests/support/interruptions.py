"""Running ggufkit with interruptions.c preloaded, which kills it, or fills its disk, at a chosen step."""

import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from .programs import TIMEOUT, Program, Result

STATUS = {"kill": -signal.SIGKILL, "full": None, "interrupt": None}


@dataclass(frozen=True)
class Interrupter:
    ggufkit: Program
    library: Path

    @classmethod
    def build(cls, ggufkit: Program, folder: Path) -> Self:
        library = folder / "interruptions.so"
        Program(Path("cc"))("-shared", "-fPIC", Path(__file__).with_suffix(".c"), "-ldl", "-o", library)
        return cls(ggufkit, library)

    def env(self, **settings: object) -> dict[str, str]:
        sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
        named = {f"STEPS_{name.upper()}": str(value) for name, value in settings.items()}
        return {"LD_PRELOAD": str(self.library), "ASAN_OPTIONS": sanitizer, **named}

    def steps(self, *args: object, **settings: object) -> list[tuple[str, int]]:
        """Runs to the end, and returns each step's call and the inode that it acted on."""
        log = self.library.with_name("steps.log")
        log.write_text("")
        self.ggufkit(*args, env=self.env(log=log, **settings))
        return [(call, int(inode)) for call, inode in map(str.split, log.read_text().splitlines())]

    def at(self, step: int, action: str, *args: object, **options: Any) -> Result:
        return self.ggufkit(*args, status=STATUS[action], env=self.env(at=step, action=action), **options)

    def disturbed(self, step: int, disturb: Callable[[], object], *args: object, **settings: object) -> Result:
        """Stops the process before that step, if it has so many, calls `disturb`, and lets it finish."""
        command = [str(self.ggufkit.path), *map(str, args)]
        env = {**os.environ, **self.env(at=step, action="stop", **settings)}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                disturb()
            finally:
                process.send_signal(signal.SIGCONT)
            out, errors = process.communicate(timeout=TIMEOUT)
        return subprocess.CompletedProcess(command, process.returncode, out, errors)

    @contextmanager
    def paused(self, step: int, *args: object, status: int = 0) -> Iterator[int]:
        """Gives the id of a process that is stopped before that step, and then lets it finish."""
        env = {**os.environ, **self.env(at=step, action="stop")}
        with subprocess.Popen([self.ggufkit.path, *map(str, args)], env=env, stdout=subprocess.DEVNULL) as process:
            try:
                assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
                yield process.pid
            finally:
                process.send_signal(signal.SIGCONT)
        assert process.returncode == status


def restore(folder: Path, files: Mapping[Path, bytes]) -> None:
    """Makes `folder` hold just those files."""
    shutil.rmtree(folder)
    folder.mkdir()
    for path, raw in files.items():
        path.write_bytes(raw)
