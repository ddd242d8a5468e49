"""What the benchmarks share: the unit of time, real frames, peak RAM, and tables."""

import json
import os
import platform
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ale_py
import numpy as np
import psutil
from ale_py import roms

from agent.envs import catalog
from agent.envs.atari import ROMS
from agent.envs.spec import EnvSpec
from agent.envs.vector import VectorEnv
from agent.memory import Replay

Play = list[tuple[np.ndarray, ...]]  # the arguments of each `Replay.add`


def bare_rate(seconds: float = 5, game: str = "Pong") -> float:
    """Agent steps a second of one bare emulator. A unit is Pong's time for 1,000,000."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale = ale_py.ALEInterface()
    ale.setFloat("repeat_action_probability", 0)
    ale.loadROM(str(roms.get_rom_path(ROMS[game])))
    actions, steps, start = ale.getMinimalActionSet(), 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        for _ in range(4):
            ale.act(actions[steps % len(actions)])
        steps += 1
        if ale.game_over():
            ale.reset_game()
    return steps / elapsed


def unit() -> float:
    """In seconds. It is the shortest of several, since a slow moment would give a run more time."""
    return 1e6 / max(bare_rate(5) for _ in range(8))


def random_play(game: str, steps: int) -> Play:
    """Rows of one emulator's random play at 84x84."""
    emulators, random = 2, np.random.default_rng(0)
    lanes: list[Play] = [[] for _ in range(emulators)]
    info = catalog.probe(EnvSpec(game))
    choices, spec = len(info.actions), EnvSpec(game, layout=info.layout)
    with VectorEnv(spec, emulators, [0], workers=emulators) as envs:
        for _ in range(steps // emulators):
            envs.send(actions := random.integers(choices, size=emulators))
            rows = envs.collect()
            for at, lane in enumerate(lanes):
                fields = (rows.frame, actions, rows.reward, rows.first, rows.terminal)
                lane.append(tuple(field[at : at + 1] for field in fields))
    return [row for lane in lanes for row in lane]


def fill(memory: Replay, play: Play, rows: int, **extra: Any) -> Replay:
    """Repeat the play. Its period is far beyond what any compressor here looks back over."""
    for at in range(rows):
        memory.add(*play[at % len(play)], **extra)
    return memory


@dataclass
class Cost:
    seconds: float = 0
    before: int = 0  # resident bytes
    peak: int = 0


def resident(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            total += each.memory_info().rss
    return total


@contextmanager
def measuring(pid: int | None = None, every: float = 0.05) -> Iterator[Cost]:
    """Wall time, and the peak RAM of a process with its children."""
    process, done = psutil.Process(pid), threading.Event()
    cost = Cost(before=resident(process))

    def watch() -> None:
        while not done.wait(every):
            cost.peak = max(cost.peak, resident(process))

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    try:
        yield cost
    finally:
        cost.seconds = time.perf_counter() - start
        cost.peak = max(cost.peak, cost.before, resident(process))
        done.set()


def run_python(*words: object, cwd: Path | None = None) -> tuple[Any, Cost]:
    """Run a program that prints one JSON value."""
    command = [sys.executable, *map(str, words)]
    child = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=cwd
    )
    with measuring(child.pid, every=0.5) as cost:
        out, err = child.communicate()
    if child.returncode:
        sys.exit(err)
    return json.loads(out), cost


def run_agent(*words: object, checkout: Path | None = None) -> tuple[Any, Cost]:
    return run_python("-m", "agent", *words, "json=true", cwd=checkout)


def last_line(run: Path) -> dict[str, Any]:
    return json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    for row in (header, ["---"] * len(header), *rows):
        cells = (f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
