"""Redraw the README's reel from a run."""

import argparse
from pathlib import Path

import benchlib

REEL = Path(__file__).parent.parent / "docs" / "reel.gif"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a finished `train env=Breakout`")
    benchlib.run_agent("reel", f"checkpoint={parser.parse_args().run}", f"to={REEL}", "seconds=90")
