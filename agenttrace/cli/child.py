"""Runs a program as if we were not in between: same streams, same signals, same end."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

import click

_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGBREAK")
_PASSED_ON = (*_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


class _NotExecutable(click.ClickException):
    exit_code = 126


class _NotFound(click.ClickException):
    exit_code = 127


def find(program: str) -> str:
    """The program's path, or the error and exit code that a shell would give."""
    if path := shutil.which(program):
        return path
    if os.path.isfile(program):
        hint = f" Try: agenttrace run -- python {program}" if program.endswith(".py") else ""
        raise _NotExecutable(f"{program!r} is not executable or not on PATH.{hint}")
    raise _NotFound(f"command not found: {program!r}")


def run(path: str, arguments: Sequence[str], environment: Mapping[str, str]) -> int:
    """Its exit code, or minus the signal that killed it."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        if not child:
            early.append(number)
        elif not (signal.Signals(number).name in _KEYBOARD and _in_foreground()):
            child.send_signal(number)

    for number in _caught(_PASSED_ON):
        signal.signal(number, pass_on)
    try:
        # It shares our process group, which keeps the terminal and job control working.
        child = subprocess.Popen(arguments, executable=path, env=environment, close_fds=False)
    except OSError as error:
        raise _NotExecutable(f"cannot run {arguments[0]!r}: {error.strerror}") from None
    for number in early:
        child.send_signal(number)
    if sys.platform == "linux":
        _pass_on_untyped(child)
    return child.wait()


def exit_as(status: int) -> NoReturn:
    """End as the program did. A shell's loop stops on Ctrl-C only if we too die by it."""
    if status < 0 and sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours must not replace its core file.
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
        status = 128 - status  # A container's first process survives that.
    sys.exit(status)


def _caught(names: Sequence[str]) -> list[int]:
    """A signal that is ignored, as under `nohup`, stays so for the program."""
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


def _pass_on_untyped(child: "subprocess.Popen[bytes]") -> None:
    """Ctrl-C reaches the program by itself and `kill -INT` does not. Linux tells which it was."""
    awaited = {*_caught(_KEYBOARD), signal.SIGCHLD}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    while child.poll() is None:
        info = signal.sigtimedwait(awaited, 0.5)
        if info and info.si_signo != signal.SIGCHLD and info.si_code <= 0:  # sent by a process
            child.send_signal(info.si_signo)
    signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
