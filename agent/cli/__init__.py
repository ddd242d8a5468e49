"""The command line: one module per command, each with `run(argv) -> Result`."""

from agent.cli.dispatch import main

__all__ = ["main"]
