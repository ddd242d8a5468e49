"""How often each of the report's 95% intervals holds the truth, in simulated studies.

Scores are log-normal, and so skewed as real ones are. Runs of the default recipe differ by about
0.25 in the logarithm of their scores. The truth is that of 200,000 runs a game.
"""

import argparse
from collections import defaultdict

import numpy as np

import benchlib
from agent.study import effects, intervals, statistics

LEVELS = (0.5, 0.15, 1.2, 0.8, 3.0)  # each game's median, where a human has 1
WEIGHTS = (0.38, 0.07, 0.31, 0.12, 0.08)  # about those of Atari-5
GAIN, THRESHOLD = 1.3, np.array([0.6])


def runs(random: np.random.Generator, games: int, seeds: int, spread: float) -> list[np.ndarray]:
    return [level * random.lognormal(0, spread, seeds) for level in LEVELS[:games]]


def truth(random: np.random.Generator, games: int, spread: float) -> dict[str, float]:
    usual, better = (runs(random, games, 200_000, spread) for _ in range(2))
    found = {name: float(of(usual)) for name, of in statistics.AGGREGATES.items()}
    means = {str(at): each.mean() for at, each in enumerate(usual)}
    return found | {
        "a game's curve": means["0"],
        "profile": float(np.mean(np.array(usual) > THRESHOLD)),
        "improvement": float(np.mean(GAIN * np.array(better) > usual)),
        "effect": GAIN,
        "Atari-5": statistics.subset_score(means, dict(zip(means, WEIGHTS, strict=False))),
    }


def study(random: np.random.Generator, games: int, seeds: int, spread: float) -> dict[str, list]:
    usual, better = (runs(random, games, seeds, spread) for _ in range(2))
    better = [GAIN * each for each in better]
    samples = [
        effects.Sample(str(game), score, {"key": changed})
        for changed, by_game in enumerate((usual, better))
        for game, scores in enumerate(by_game)
        for score in scores
    ]
    named = {str(at): each for at, each in enumerate(usual)}
    return statistics.overall({str(game): runs for game, runs in enumerate(usual)})["intervals"] | {
        "a game's curve": intervals.of_mean(usual[0]),
        "profile": statistics.profile(usual, THRESHOLD)[1][0],
        "improvement": statistics.improvement(list(zip(better, usual, strict=True)))["interval"],
        "effect": effects.of_keys(samples, None)["key"]["interval"],
        "Atari-5": statistics.subset_estimate(named, dict(zip(named, WEIGHTS, strict=False)))[1],
    }


def coverage(games: int, seeds: int, spread: float, studies: int) -> dict[str, float]:
    """Of the intervals that are printed. One with no width is not."""
    random, held = np.random.default_rng([games, seeds]), defaultdict(list)
    right = truth(random, games, spread)
    for _ in range(studies):
        for name, (low, high) in study(random, games, seeds, spread).items():
            if low < high:
                held[name].append(low <= right[name] <= high)
    return {name: float(np.mean(held[name])) for name in right}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--spreads", nargs="+", type=float, default=[0.25, 0.5, 1])
    options, table = parser.parse_args(), []
    for spread in options.spreads:
        for games, seeds in ((games, seeds) for games in (1, 5) for seeds in (3, 5, 10)):
            found = coverage(games, seeds, spread, options.studies)
            table.append([spread, games, seeds, *(f"{100 * each:.1f}" for each in found.values())])
    benchlib.print_table(["spread", "games", "seeds", *found], table)


if __name__ == "__main__":
    main()
