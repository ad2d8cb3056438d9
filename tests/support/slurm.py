"""A Slurm cluster of one node, with its own key, configuration and state, that listens on a loopback address."""

import getpass
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .programs import Program

PROGRAMS = [Path("/usr/sbin", name) for name in ("munged", "slurmctld", "slurmd")] + [Path("/usr/bin/sbatch")]
HOST = socket.gethostname().split(".")[0]
PATIENCE = 240  # seconds


def address() -> str | None:
    """Slurm listens on every address or on that of the machine's name, so that one must be a loopback address."""
    try:
        found = socket.gethostbyname(socket.gethostname())
    except OSError:
        return None
    return found if found.startswith("127.") else None


def _configuration(folder: Path) -> str:
    with socket.create_server((str(address()), 0)) as first, socket.create_server((str(address()), 0)) as second:
        ports = first.getsockname()[1], second.getsockname()[1]
    return f"""
ClusterName=ggufkit
SlurmctldHost={HOST}({address()})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={getpass.getuser()}
SlurmdUser={getpass.getuser()}
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName={HOST} NodeAddr={address()} CPUs=64 RealMemory=16384
PartitionName=all Nodes={HOST} Default=YES
"""


@dataclass(frozen=True)
class Slurm:
    folder: Path

    @property
    def env(self) -> dict[str, str]:
        return {"SLURM_CONF": str(self.folder / "slurm.conf")}

    def __call__(self, tool: str, *args: object, status: int | None = 0) -> str:
        return Program(Path("/usr/bin", tool))(*args, env=self.env, status=status).stdout.strip()

    def wait_for(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, (self.folder / "log").read_text()[-4000:]
            time.sleep(1)

    def outcome(self, job: str) -> dict[int, str]:
        """Waits for an array to end, and gives each task's state."""
        self.wait_for(lambda: not self("squeue", "--noheader"))
        lines = self("squeue", "--noheader", "--states=all", "--array", "--format=%F %K %T").splitlines()
        return {int(task): state for array, task, state in map(str.split, lines) if array == job}


@contextmanager
def cluster(folder: Path) -> Iterator[Slurm]:
    """`folder` needs a short path, since it holds sockets."""
    slurm = Slurm(folder)
    (folder / "slurm.conf").write_text(_configuration(folder))
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    for name in "state", "spool":
        (folder / name).mkdir()
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("a"))

        def start(*command: str | Path) -> None:
            process = subprocess.Popen(command, env=os.environ | slurm.env, cwd=folder, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.terminate)

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        start(PROGRAMS[0], "--foreground", f"--socket={folder}/munge.socket", *files)
        slurm.wait_for((folder / "munge.socket").exists)
        start(PROGRAMS[1], "-D")
        start(PROGRAMS[2], "-D")
        slurm.wait_for(lambda: slurm("sinfo", "--noheader", "--format=%T", status=None) == "idle")
        yield slurm
