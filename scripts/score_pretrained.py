"""Print the README's table: each shipped agent's score over whole episodes, with sticky actions."""

import argparse

import agent
import benchlib
from agent.checkpoint import snapshots
from agent.core import files
from agent.envs import scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", help="by default all")
    parser.add_argument("--episodes", type=int, default=30)
    options = parser.parse_args()
    shipped = sorted(path.name for path in files.shipped("checkpoints/pretrained").iterdir())
    table = []
    for game in options.games or shipped:
        name = f"pretrained/{game}"
        result = agent.evaluate(name, episodes=options.episodes, sticky=0.25)
        figures = [f"{each:,.1f}" for each in (result.mean, *scores.reference_scores(game))]
        steps = f"{snapshots.find(name, 'checkpoint').step:,}"
        table.append([game, steps, *figures, f"{result.human_normalized:.0%}", result.met_limit])
    header = [
        "agent",
        "steps",
        "score",
        "random",
        "human",
        "of human",
        "episodes that were cut off",
    ]
    benchlib.print_table(header, table)


if __name__ == "__main__":
    main()
