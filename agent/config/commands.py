"""The keys of the commands other than `train`."""

from typing import Annotated, Literal

from pydantic import Field

from agent.config.fields import (
    Chance,
    Code,
    Codes,
    Combinations,
    Command,
    Count,
    Device,
    Env,
    Episodes,
    Keywords,
    Labels,
    Positive,
    Section,
    Size,
    Text,
    key,
    section,
)

_CHECKPOINT = "a run, a snapshot, a `.zip` or a shipped agent"
_ALLOWS = "if the agent was trained with your own code, name that code again here"
_SUPPLIES = "keywords that were withheld from a shared agent"
_OVERWRITE = "replace a file that this command did not write, or that was edited since"


class OwnTrunk(Section):
    trunk: Code | None = key(None, _ALLOWS)
    trunk_layers: Codes = key([], _ALLOWS)
    kwargs: Keywords = key({}, _SUPPLIES)


class OwnObjective(Section):
    kind: Code | None = key(None, _ALLOWS)
    kwargs: Keywords = key({}, _SUPPLIES)


class OpensAgent(Command):
    checkpoint: Text = key("latest", _CHECKPOINT)
    env: Env | None = key(None, _ALLOWS)
    env_kwargs: Keywords = key({}, "keywords that replace the run's, as for other data or maps")
    wrappers: Codes = key([], _ALLOWS)
    network: OwnTrunk = section(OwnTrunk)
    loss: OwnObjective = section(OwnObjective)


class Eval(OpensAgent):
    episodes: Episodes | None = key(None, "10, or 1 with `video`")
    seed: Count = key(0, "decides the episodes")
    sticky: Chance | None = key(None, "by default the run's")
    epsilon: Chance | None = key(None, "by default the run's `eval.epsilon`")
    patience: Count | None = key(None, "by default the run's `eval.patience`")
    device: Device = key("auto", "where the network runs")
    watch: bool | None = key(None, "a window; on a desktop, on unless `json` or `video` is given")
    video: Text | None = key(None, "an `.mp4` or `.gif` to write or replace")
    saliency: bool = key(False, "the window and the video show what the agent looks at")
    video_seconds: Positive | None = key(None, "record only the first seconds")


class Play(OpensAgent):
    checkpoint: Text | None = key(None, "an agent to play beside")  # type: ignore[assignment]
    env: Env | None = key(None, "the game; by default the agent's")
    env_kwargs: Keywords = key({}, "keywords for the environment")
    record: Text | None = key(
        None, "a `.sqlite` to keep your steps in; a second sitting adds to it"
    )
    video: Text | None = key(None, "an `.mp4` or `.gif` to write or replace")
    actions: Combinations = key([], "with no agent: the button combinations, as for `train`")
    seed: Count = key(0, "decides the episodes")


class Reel(OpensAgent):
    to: Text = key(..., "an `.mp4` or `.gif` to write or replace")
    ages: Annotated[Size, Field(le=8)] = key(4, "how many ages stand side by side")
    seconds: Annotated[Positive, Field(le=1800)] = key(30, "the video's greatest length")
    seed: Count = key(0, "decides the episode")


class Inspect(Command):
    checkpoint: Text = key("latest", f"{_CHECKPOINT}; or a `.sqlite`")
    plot: Text | None = key(None, "a `.png`, `.svg` or `.pdf` of the run and its memory")
    overwrite: bool = key(False, _OVERWRITE)


class Export(OpensAgent):
    to: Text = key(
        ...,
        "the memory as `.sqlite`, `.csv` or `minari:ID`; the agent as `.zip`, `.onnx` or `FOLDER/`",
    )
    overwrite: bool = key(False, "replace a file that exists")


class Runs(Command):
    runs: Text = key("checkpoints", "the folder to search")


class Report(Runs):
    to: Text | None = key(
        None,
        "a page (`.html`), figure (`.pdf`, `.svg`, `.png`) or table (`.tex`, `.md`, `.csv`)",
    )
    figure: Literal["curves", "aggregates", "profile", "efficiency"] = key(
        "curves", "which figure to draw"
    )
    baseline: Text | None = key(None, "the configuration that the others are compared with")
    labels: Labels = key(
        {}, "the names to print, as in `'labels={lr=0.001: fast, lr=0.0001: slow}'`"
    )
    overwrite: bool = key(False, _OVERWRITE)
