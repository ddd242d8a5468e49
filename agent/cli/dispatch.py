"""Pick the command, run it, and turn its outcome into output and an exit status."""

import argparse
import atexit
import ctypes
import gc
import importlib
import json
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import NoReturn

import agent
from agent.cli import help as help_text
from agent.cli.result import Result
from agent.core.errors import RunError, UserError, describe, suggest, users_line

log = logging.getLogger("agent")
_PARTIAL_SEARCHES = 1000  # for garbage, between two of all objects. Python's default is 10
started = 0.0  # of the command, before its heavy imports, since `minutes` includes start-up


class _Flags(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        self.add_argument("-h", "--help", action="store_true")
        self.add_argument("--version", action="store_true")
        self.add_argument("-m", "--multirun", action="store_true")
        self.add_argument("-c", "--cfg", choices=["job"])
        self.add_argument("--resolve", action="store_true")  # Hydra's; ours always is
        self.add_argument("-cd", "--config-dir")
        self.add_argument("argv", nargs="*")

    def error(self, message: str) -> NoReturn:
        from agent.config import other_names

        flags = (word.partition("=")[0] for word in message.split() if word.startswith("--"))
        message += next((f". Here {f} is {key}" for f in flags if (key := other_names.ours(f))), "")
        raise UserError(f"{message}. Keys are given as key=value, and --help lists the flags.")


def main(arguments: list[str] | None = None) -> int:
    global started
    started = time.monotonic()
    # Searching all of torch's objects for garbage takes a tenth of a start.
    gc.set_threshold(*gc.get_threshold()[:2], _PARTIAL_SEARCHES)
    atexit.register(gc.freeze)  # or the exit spends a second searching torch's objects for garbage
    atexit.register(gc.collect)  # once before that, or ale-py reports its emulators as leaks
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.propagate = False
    log.setLevel(logging.INFO)
    # As under `python -m agent`, the user's own modules are found in the working folder.
    sys.path.append(str(Path.cwd()))
    try:
        with _stdout_for_results_only():
            result = _run(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt as interrupt:
        log.error("%s", " ".join(["Interrupted.", *getattr(interrupt, "__notes__", [])]))
        return 130
    except Exception as error:
        if (message := _message(error)) is None:
            raise
        log.error("Error: %s", " ".join([message, *getattr(error, "__notes__", [])]))
        return 2 if isinstance(error, UserError) else 1
    print(json.dumps(result.fields) if result.as_json else result.text)
    return result.status


def _message(error: Exception) -> str | None:
    """None for a bug of ours, which keeps its traceback."""
    if isinstance(error, UserError | RunError):
        return str(error)
    if "out of memory" in str(error):
        return "The GPU has too little memory. Lower batch_size or the network's size."
    if isinstance(error, MemoryError) or "allocate memory" in str(error):
        return "There is too little RAM. Lower batch_size, memory.capacity or the network's size."
    if users_line(error):
        return f"Your code raised {describe(error)}."
    return f"{str(error).removesuffix('.')}." if isinstance(error, OSError) else None


@contextmanager
def _stdout_for_results_only() -> Iterator[None]:
    """Compiled code writes to the descriptor, past `sys.stdout`, and may buffer what it writes."""
    sys.stdout.flush()
    real = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush(None)
        os.dup2(real, 1)
        os.close(real)


def _run(words: list[str]) -> Result:
    flags = _Flags().parse_intermixed_args(words)
    command, *argv = flags.argv or ["help"]
    if flags.version:
        return Result({}, f"agent {agent.__version__}", as_json=False)
    if flags.help or command == "help":
        return Result({}, help_text.text(argv[0] if command == "help" and argv else command), False)
    if command not in (names := help_text.COMMANDS):
        hint = suggest(command, names) or f" Choose from {', '.join(names)}."
        raise UserError(f"Unknown command {command!r}.{hint}")
    if command != "train" and (flags.multirun or flags.cfg or flags.config_dir):
        raise UserError("Only train can sweep with -m, or take --cfg and --config-dir.")
    argv += [f"config_dir='{flags.config_dir}'"] if flags.config_dir else []
    module = importlib.import_module(f"agent.cli.{'sweep' if flags.multirun else command}")
    result: Result = (module.show_config if flags.cfg else module.run)(argv)
    return result
