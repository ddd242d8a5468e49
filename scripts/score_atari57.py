"""Train the default recipe on each of the 57 games that docs/atari57.csv lacks, and add its row.

Each game is one job of `train -m sweep=atari57`, on one core. Stop it at any time: with the same
folder, it resumes the games that it had begun. To run a game again, delete its row and its run.
"""

import argparse
import csv
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import benchlib
from agent.checkpoint import metrics, snapshots
from agent.config import composition, fields
from agent.core import files, machine
from agent.envs.atari import ROMS
from agent.envs.view.data import View

TABLE = Path(__file__).parent.parent / "docs" / "atari57.csv"
COLUMNS = ("game", "seed", "steps", "minutes", "score", "episodes", "met_limit", "view")
SEED = 57  # which no tuning has used
EPISODES = 30
_FOLLOWS = {(True, True): "both ways", (True, False): "up and down", (False, True): "sideways"}
_writing = threading.Lock()

Row = dict[str, Any]


def read_rows() -> list[Row]:
    lines = TABLE.read_text("utf-8").splitlines() if TABLE.exists() else []
    return [dict(row) for row in csv.DictReader(lines)]


def add_row(row: Row) -> None:
    with _writing:
        text = io.StringIO()
        writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted([*read_rows(), row], key=lambda each: str(each["game"])))
        files.write_text(TABLE, text.getvalue())


def view_name(view: View) -> str:
    if view.locator:
        down, across = view.locator.follows
        return _FOLLOWS[down, across]
    return "turning screen" if view.turns else "whole screen"


def row_of(run: Path) -> Row:
    newest = snapshots.find(str(run), "run")
    *_, evaluation = (record for record in metrics.read(run) if record["kind"] == "eval")
    assert newest.info.layout.view is not None
    return {
        "game": ROMS[newest.info.name],
        "seed": newest.settings.seed,
        "steps": newest.step,
        "minutes": round(metrics.ending(run)["seconds"] / 60, 1),
        "score": round(evaluation["mean"], 1),
        "episodes": len(evaluation["scores"]),
        "met_limit": evaluation["met_limit"],
        "view": view_name(newest.info.layout.view),
    }


def train(game: str, folder: Path) -> None:
    keys = [f"env={game}", f"seed={SEED}", f"eval.final_episodes={EPISODES}", "cores=1"]
    result, cost = benchlib.run_agent("train", "-m", "sweep=atari57", *keys, f"run={folder}")
    row = row_of(Path(result["jobs"][0]["run"]))
    add_row(row)
    print(*row.values(), f"{cost.peak / 1e9:.2f} GB of RAM", sep=", ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the runs")
    parser.add_argument("games", nargs="*", help="by default all")
    parser.add_argument("--jobs", type=int, default=machine.usable_cores(), help="side by side")
    options = parser.parse_args()
    every_game = fields.split_list(composition.group_values({"sweep": "atari57"}, None)["env"])
    if unknown := set(options.games) - set(every_game):
        parser.error(f"not among the 57 games: {', '.join(sorted(unknown))}")
    done = {row["game"] for row in read_rows()}
    games = [game for game in options.games or every_game if ROMS[game] not in done]
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda game: train(game, options.folder), games))


if __name__ == "__main__":
    main()
