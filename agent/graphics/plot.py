"""`inspect plot=`: one page about a run and its memory."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import EngFormatter

from agent.core import stamps
from agent.envs.spec import EnvInfo
from agent.graphics import charts
from agent.graphics.frames import as_rgb, in_colour
from agent.memory import Replay
from agent.memory.samplers import Uniform

_SURPRISES = 8
Lines = list[dict[str, Any]]
_MOST_NAMED_ACTIONS = 18  # as many as Atari has
_SCATTERING_PRIME = 997  # ids that leave the same remainder lie all over the memory


def draw(path: Path, title: str, lines: Lines, memory: Replay | None, info: EnvInfo) -> None:
    with charts.style():
        figure = Figure(figsize=(14, 11 if memory else 4.5), layout="constrained")
        figure.suptitle(title, fontsize=16, fontweight="bold")
        heights = [4, 4, 2.6] if memory else [4]
        bands = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        curve, held_out = bands[0].subplots(1, 2, width_ratios=[3, 2])
        learning_curve(curve, lines)
        _held_out(held_out, lines)
        if memory:
            _memory(bands[1], bands[2], memory, info)
        stamps.write(path, charts.rendered(figure, path.suffix, dpi=100))


def _series(lines: Lines, kinds: tuple[str, ...], name: str) -> np.ndarray:
    points = [
        (line["step"], line[name]) for line in lines if line["kind"] in kinds and name in line
    ]
    return np.array(points, float).reshape(-1, 2).T


def learning_curve(axes: Axes, lines: Lines) -> None:
    charts.label(axes, "Learning curve", "agent steps", "score")
    steps, scores = _series(lines, ("episode",), "score")
    if len(steps):
        window = min(max(len(scores) // 20, 1), 100)
        smooth = np.convolve(scores, np.ones(window) / window, "valid")
        axes.plot(steps, scores, ".", color="C0", alpha=0.3, ms=4, label="training episode")
        axes.plot(steps[window - 1 :], smooth, color="C0", lw=2, label=f"mean of the last {window}")
    if (evaluations := _series(lines, ("eval",), "mean")).size:
        axes.plot(*evaluations, "o", color="C1", label="evaluation")
    if axes.lines:
        axes.legend()
    else:
        charts.say_empty(axes, "No finished episode on record")


def _held_out(axes: Axes, lines: Lines) -> None:
    charts.label(axes, "Loss", "agent steps", "loss")
    for name, label, colour in (
        ("loss", "training (importance-weighted)", "C0"),
        ("held_out_loss", "held-out episodes", "C1"),
    ):
        if (points := _series(lines, ("progress", "eval"), name)).size:
            axes.plot(*points, ".-", ms=3, color=colour, label=label)
    if axes.lines:
        axes.legend()
    else:
        charts.say_empty(axes, "No update on record")


def _memory(band: SubFigure, strip: SubFigure, memory: Replay, info: EnvInfo) -> None:
    by_priority, by_reward, by_action = band.subplots(1, 3)
    ids, actions = memory.ids(), info.actions
    priorities = memory.priorities(ids)
    by_priority.hist(priorities, bins=40, log=True)
    charts.label(by_priority, "Priorities", "priority", "transitions")

    columns = [memory.column(env, memory.time_steps) for env in range(memory.envs)]
    rewards = np.concatenate([column.reward[~column.first] for column in columns])
    values, counts = np.unique(rewards, return_counts=True)
    if len(values) <= 8:
        by_reward.bar([f"{value:.4g}" for value in values], counts, width=0.6, log=True)
        by_reward.set(xlim=(-1, len(values)), ylim=(0.8, None))
    else:
        by_reward.hist(rewards, bins=40, log=True)
    charts.label(by_reward, "Rewards", "reward", "steps")
    for axes in (by_priority, by_reward):
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        axes.minorticks_off()

    taken = np.concatenate([column.action[~column.first] for column in columns])
    by_action.barh(range(len(actions)), np.bincount(taken, minlength=len(actions)))
    named = range(0, len(actions), math.ceil(len(actions) / _MOST_NAMED_ACTIONS))
    by_action.set_yticks(named, [actions[action] for action in named], fontsize=10)
    by_action.invert_yaxis()
    by_action.xaxis.set_major_formatter(EngFormatter(sep=""))
    charts.label(by_action, "Actions", "steps", "")
    _surprises(strip, memory, ids, priorities, info)


def _surprises(
    strip: SubFigure, memory: Replay, ids: np.ndarray, priorities: np.ndarray, info: EnvInfo
) -> None:
    if isinstance(memory.sampler, Uniform):
        title = "Transitions from across the memory (uniform sampling keeps no errors)"
        score = ids % _SCATTERING_PRIME
    else:
        # Transitions that were never drawn share their starting priority. They surprised no one.
        _, which, sharing = np.unique(priorities, return_inverse=True, return_counts=True)
        title = "The most surprising transitions (highest priority)"
        score = np.where(sharing[which] > 1, 0, priorities)
    strip.suptitle(title, x=0.01, ha="left", fontweight="bold", fontsize=13)
    chosen = np.argsort(-score, kind="stable")[:_SURPRISES]
    batch = memory.get(ids[chosen])
    for at, axes in enumerate(np.ravel(strip.subplots(1, len(chosen)))):
        frame = batch.obs[at, -1]
        if frame.ndim == 2:
            axes.imshow(
                as_rgb(frame, in_colour(info.layout)), interpolation="nearest", aspect="auto"
            )
            axes.set(xticks=[], yticks=[])
        else:
            axes.bar(range(len(frame)), frame)
            axes.set(xticks=[], ylabel="observation" if at == 0 else "")
        caption = f"{info.actions[batch.action[at]]}\nreturn {batch.reward[at]:.2f}"
        axes.set_xlabel(f"{caption}\npriority {priorities[chosen[at]]:.2f}", fontsize=10)
