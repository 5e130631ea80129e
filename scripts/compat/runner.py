"""Runs one case, and judges it."""

import contextlib
import itertools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Iterator

from . import build, install, network
from .case import Case, Failed, Program, Skipped, Source, Verdict
from .meter import Meter

NOBODY = 65534
POLL_SECONDS = 0.02
# How many polls in a row a server and its fabric must sleep through to count as ready.
IDLE_POLLS = 5
# How long a server, or the fabric, may outlast the client.
LINGER_SECONDS = 20
# An explanation or a finding. It may land in the middle of one of the program's own lines.
OUR_LINE = r"verbsim: [^\n\[]*\[\d+\]: (.*)\n"
# Runs a command in the chroot that is named before it, with the kernel's files and this directory.
ENTER_CHROOT = (
    'mount -t tmpfs tmpfs "$0/tmp"; '
    'for shared in /proc /sys /dev "$PWD"; do mount --mkdir --rbind "$shared" "$0$shared"; done; '
    'exec unshare --root="$0" --wd="$PWD" "$@"'
)


class Process:
    """A program under `verbsim run`, with its output in a file."""

    def __init__(self, role: str, program: Program, command: list[str], **options: Any):
        self.role, self.program, self.command = role, program, command
        self.log = tempfile.NamedTemporaryFile(mode="r", errors="replace")
        with open(self.log.name, "a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.child = subprocess.Popen(command, start_new_session=True, **streams, **options)

    def has_ended(self) -> bool:
        return self.child.poll() is not None

    def output(self) -> str:
        self.log.seek(0)
        return self.log.read()

    def check_status(self) -> None:
        if status := self.child.poll():
            how = f"exited with {status}" if status > 0 else f"died of signal {-status}"
            raise Failed(f"the {self.role} {how}")

    def own_output(self) -> str:
        return re.sub(OUR_LINE, "", self.output())

    def check_findings(self, documented: tuple[str, ...]) -> None:
        for line in re.findall(OUR_LINE, self.output()):
            found = re.match(r"(error|warning)\[([a-z-]+)\]", line)
            if found and (found[1] == "error" or found[2] not in documented):
                raise Failed(f"the checker found {found[0]} in the {self.role}")

    def check_output(self) -> None:
        output = self.own_output()
        for pattern in self.program.prints:
            if not re.search(pattern, output, re.MULTILINE):
                raise Failed(f"the {self.role} did not print {pattern!r}")
        for pattern in (*self.program.never, r"ld\.so:", "panicked"):
            if found := re.search(pattern, output, re.MULTILINE):
                raise Failed(f"the {self.role} printed {found.group()!r}")

    def kill(self) -> None:
        if not self.has_ended():
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()


class Runner:
    def __init__(self, verbsim: Path, directory: Path):
        # A copy, since the build directory may be closed to `nobody`.
        self.verbsim = Path(shutil.copy(verbsim, directory / "verbsim")).resolve()
        self.verbsim.chmod(0o755)
        self.directory = directory
        self.capture = directory / "capture.pcapng"
        self.suites = shutil.copytree(Path(__file__).parent / "suites", directory / "suites")
        self.processes: list[Process] = []

    def run(self, case: Case | Verdict) -> str:
        """Returns a remark if the case passes, and raises `Failed` or `Skipped` if not."""
        self.processes = []
        if isinstance(case, Verdict):
            return case.judge()
        if case.as_root and not install.IS_ROOT:
            raise Skipped("it needs root")
        if install.IS_ROOT:
            owner = 0 if case.as_root else NOBODY
            os.chown(self.directory, owner, owner)
        self.capture.unlink(missing_ok=True)
        network.isolate()
        try:
            self._run(case)
            if case.judge_capture:
                return case.judge_capture(self.capture)
            return case.judge(self.processes[-1].own_output()) if case.judge else ""
        finally:
            for process in self.processes:
                process.kill()

    def transcript(self) -> str:
        """The last case's commands, and what they printed."""
        return "".join(f"$ {shlex.join(p.command)}\n{p.output()}" for p in self.processes)

    def _run(self, case: Case) -> None:
        port = network.free_port()
        earlier_hubs = processes_of(self.verbsim)
        hubs = lambda: processes_of(self.verbsim) - earlier_hubs
        with self._metering(case, port):
            if case.server:
                server = self._start(case, "server", case.server, port)
                is_ready = _idleness(lambda: hubs() | {server.child.pid})
                if case.listens_on_tcp:
                    is_ready = lambda: network.is_listening(port)
                self._wait(is_ready, case.seconds, "the server did not get ready")
            client = self._start(case, "client", case.client, port)
            self._wait(client.has_ended, case.seconds, f"timed out after {case.seconds} s")
            self._wait(self.processes[0].has_ended, LINGER_SECONDS, "the server did not exit")
            for process in self.processes:
                process.check_output()
                if case.warnings is not None:
                    process.check_findings(case.warnings)
        self._wait(lambda: not hubs(), LINGER_SECONDS, "the fabric left a process behind")

    @contextlib.contextmanager
    def _metering(self, case: Case, port: int) -> Iterator[None]:
        if not case.moves:
            yield
            return
        with contextlib.closing(Meter(self._verbsim_run(case, port), **self._user(case))) as meter:
            meter.start()
            yield
            meter.check(case.moves)

    def _verbsim_run(self, case: Case, port: int) -> list[str]:
        is_shared = case.server or case.moves
        fabric = ["--fabric", f"compatibility-{os.getpid()}-{port}"] if is_shared else []
        options = [*case.options, *(["--pcap", str(self.capture)] if case.judge_capture else [])]
        return [str(self.verbsim), "run", *fabric, "--profile", case.profile, *options, "--"]

    def _user(self, case: Case) -> dict[str, Any]:
        """Who runs the case's processes, where, and with which variables."""
        home = str(self.directory) if case.as_root else "/nonexistent"
        path = "/usr/bin:/bin:/usr/sbin:/sbin"
        environment = {"PATH": path, "HOME": home, "TMPDIR": str(self.directory)}
        nobody = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        user = nobody if install.IS_ROOT and not case.as_root else {}
        return {"cwd": self.directory, "env": environment, **user}

    def _start(self, case: Case, role: str, program: Program, port: int) -> Process:
        words = self._words(case, program, port)
        variables = list(itertools.takewhile(lambda word: re.match(r"\w+=", word), words))
        words, source, user = words[len(variables) :], case.source, self._user(case)
        command = ["env", *variables] if variables else []
        command += self._verbsim_run(case, port) if case.simulated else []
        if source.crate:
            command, user = [*_as_cargos_runner(source, command, user), "--", *words], {}
        else:
            command += [install.find(source, words[0]), *words[1:]]
        if source.release:
            root = str(install.chroot(source))
            command = ["unshare", "--mount", "sh", "-ec", ENTER_CHROOT, root, *command]
        self.processes.append(Process(role, program, command, **user))
        return self.processes[-1]

    def _words(self, case: Case, program: Program, port: int) -> list[str]:
        values = {
            "port": lambda: port,
            "address": network.own_address,
            "suites": lambda: self.suites,
            "prefix": lambda: install.conda(case.source.conda),
            "mpi_program": lambda: build.mpi_program(case.source),
        }
        fill = lambda found: str(values[found[1]]())
        placeholder = rf"\{{({'|'.join(values)})\}}"
        return [re.sub(placeholder, fill, word) for word in shlex.split(program.command)]

    def _wait(self, is_done: Callable[[], bool], seconds: float, complaint: str) -> None:
        deadline = time.monotonic() + seconds
        while True:
            done = is_done()
            for process in self.processes:
                process.check_status()
            if done:
                return
            if time.monotonic() > deadline:
                raise Failed(complaint)
            time.sleep(POLL_SECONDS)


def processes_of(program: Path) -> set[int]:
    """Those that run this very file. Of a copy of verbsim, they are the hubs."""
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "exe").samefile(program):
                found.add(int(process.name))
    return found


def _as_cargos_runner(source: Source, runner: list[str], user: dict[str, Any]) -> list[str]:
    """Cargo stays our own, since the toolchain may be closed to the user that runs the tests."""
    runner = ["env", *(f"{name}={value}" for name, value in user["env"].items()), *runner]
    if "user" in user:
        runner = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *runner]
    setting = f"target.'cfg(unix)'.runner={json.dumps(runner, ensure_ascii=False)}"
    return [*build.cargo_test(source), "--config", setting]


def _idleness(pids: Callable[[], set[int]]) -> Callable[[], bool]:
    """A test of whether the processes' threads have all gone to sleep, and stayed so.

    An rdma_cm server gives no other sign that it listens.
    """
    history = []

    def is_idle() -> bool:
        threads = []
        for pid in sorted(pids()):
            with contextlib.suppress(OSError):
                for status in Path(f"/proc/{pid}/task").glob("*/status"):
                    fields = r"^(?:State|voluntary_ctxt_switches):\s+(\w+)"
                    threads.append(re.findall(fields, status.read_text(), re.MULTILINE))
        history.append(threads)
        is_still = history[-IDLE_POLLS:] == [threads] * IDLE_POLLS
        return is_still and all(thread[0] == "S" for thread in threads)

    return is_idle
