"""The user's own Python files that an environment needs, for a machine that lacks them."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np

from agent.envs.spec import EnvSpec


def of(spec: EnvSpec) -> dict[str, np.ndarray]:
    """The bytes of the modules that `env` and `wrappers` name, and of the user's that those import.

    Nothing else of their folder leaves this machine. Installed packages are left to the nodes.
    """
    registered = gymnasium.registry.get(spec.name.rpartition(":")[2])
    entry_point = getattr(registered, "entry_point", "")
    named = [spec.name, *spec.wrappers, str(getattr(entry_point, "__module__", entry_point))]
    found: dict[str, np.ndarray] = {}
    for module in {each.partition(":")[0] for each in named}:
        if not (file := getattr(sys.modules.get(module), "__file__", None)):
            continue
        path = Path(file).parent if Path(file).stem == "__init__" else Path(file)
        root = path.parents[module.count(".")]
        if module != "__main__" and root.name not in ("site-packages", "dist-packages"):
            _add(module, root, found)
    return found


def _add(module: str, root: Path, found: dict[str, np.ndarray]) -> None:
    parent = module.rpartition(".")[0]
    if module.partition(".")[0] == "agent":
        return
    if parent:
        _add(parent, root, found)
    stem = module.replace(".", "/")
    for name, package in ((f"{stem}.py", parent), (f"{stem}/__init__.py", module)):
        if name not in found and (root / name).is_file():
            source = (root / name).read_bytes()
            found[name] = np.frombuffer(source, np.uint8)
            for imported in _imports(source, package):
                _add(imported, root, found)


def _imports(source: bytes, package: str) -> Iterator[str]:
    """It passes over what Python could not import either, as behind a `try`."""
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    name = "." * node.level + (node.module or "")
                    base = importlib.util.resolve_name(name, package)
                    yield from (f"{base}.{alias.name}" for alias in node.names)
