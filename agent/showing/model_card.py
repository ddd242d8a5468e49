"""An agent as a Hugging Face model repository, with its card, its score and a video."""

import re
import shutil
import tempfile
from pathlib import Path
from statistics import pstdev

import yaml

from agent import config
from agent.checkpoint import folder, sharing, snapshots, trust
from agent.checkpoint.snapshots import Snapshot
from agent.config.keys import Values
from agent.core import files, privacy, shell
from agent.core.errors import UserError
from agent.graphics.tables import as_markdown, markdown_text
from agent.training import stored_agent
from agent.training.signals import StopSignals

CARD, VIDEO = "README.md", "replay.mp4"
_EPISODES, _VIDEO_SECONDS = 10, 60


def export(asked: config.Export, signals: StopSignals) -> stored_agent.Scores:
    """Other files in the folder stay, since it may be a clone of the repository."""
    target = files.user_path(asked.to)
    is_snapshot = (target / snapshots.STATE).exists() or (target / snapshots.RECORD).exists()
    if is_snapshot or (folder.holds_run(target) and not (target / CARD).exists()):
        raise UserError(f"to={asked.to} holds a run or a snapshot. Choose another folder.")
    names = (CARD, VIDEO, files.MANIFEST, snapshots.WEIGHTS)
    files.require_free([target / name for name in names], asked.overwrite)
    snapshot = stored_agent.open_agent(asked)
    files.make_folder(target, "to")
    with tempfile.TemporaryDirectory() as scratch:
        made, copy = Path(scratch, "shared"), Path(scratch, "copy")
        snapshot.save_weights(copy)  # a trainer may prune the snapshot meanwhile
        withheld = sharing.save(snapshot, made)
        keys = {
            name: value
            for name, value in config.values(asked).items()
            if name not in ("to", "overwrite")
        }

        def play(**more: object) -> stored_agent.Scores:
            wanted = config.validate(config.Eval, keys | {"checkpoint": copy} | more)
            scores = stored_agent.evaluate(wanted, signals, quiet=True)
            signals.pass_on()
            return scores

        scores = play(episodes=_EPISODES)
        if snapshot.info.screen_rate:
            play(video=made / VIDEO, video_seconds=_VIDEO_SECONDS)
        (made / CARD).write_text(_card(snapshot, scores, withheld), "utf-8")
        for path in sorted(made.iterdir()):
            with files.whole_file(target / path.name) as partial:
                shutil.copyfile(path, partial)
    return scores


def _card(snapshot: Snapshot, scores: stored_agent.Scores, withheld: Values) -> str:
    settings, info = config.validate(config.Train, snapshot.values | withheld), snapshot.info
    env_id = f"ALE/{info.name}-v5" if info.kind == "atari" else info.name.rpartition(":")[2]
    result = f"{scores.mean:.2f} +/- {pstdev(scores.scores):.2f}"
    entry: Values = {
        "task": {"type": "reinforcement-learning", "name": "reinforcement-learning"},
        "dataset": {"name": env_id, "type": env_id},
        "metrics": [
            {"type": "mean_reward", "name": "mean_reward", "value": result, "verified": False}
        ],
    }
    about = {
        "library_name": "agent",
        "pipeline_tag": "reinforcement-learning",
        "tags": [env_id, "deep-reinforcement-learning", "reinforcement-learning"],
        "model-index": [{"name": f"DQN ({settings.recipe})", "results": [entry]}],
    }
    code = trust.words(settings, (*trust.ENVIRONMENT, *trust.NETWORK))
    words = map(shell.quote, dict.fromkeys([*code, *sharing.as_words(withheld)]))
    command = re.sub(
        r"\s+", " ", " ".join(["python -m agent eval checkpoint=hf://USER/NAME", *words])
    )
    yours = f", and your own path or credential for `{privacy.WITHHELD}`" if withheld else ""
    facts = {
        "recipe": settings.recipe,
        "training steps": f"{snapshot.step:,}",
        "training seed": settings.seed,
    }
    facts |= privacy.shareable(scores.protocol) | {"episodes that met the limit": scores.met_limit}
    return "\n\n".join(
        [
            f"---\n{yaml.safe_dump(about, sort_keys=False)}---",
            f"# A DQN agent for {markdown_text(env_id)}",
            f"It scores **{result}**: the mean and the standard deviation of {_EPISODES} episodes.",
            "This command plays the same episodes, with this repository's name for "
            f"USER/NAME{yours}:",
            f"    {command}",
            as_markdown(
                [["setting", "value"], *([name, str(value)] for name, value in facts.items())]
            ),
        ]
    )
