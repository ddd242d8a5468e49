"""Reports and plots end in their own checksum, so that the next one replaces no one's work."""

import hashlib
from pathlib import Path

from agent.core import files
from agent.core.errors import UserError

_MARKUP, _PERCENT = "\n<!-- {} -->\n", "%{}\n"
# How each kind of file holds a remark. Readers of a PNG stop before it.
_REMARKS = {".html": _MARKUP, ".svg": _MARKUP, ".md": _MARKUP}
_REMARKS |= {".tex": _PERCENT, ".pdf": _PERCENT, ".png": "{}"}
_LARGEST_OUTPUT = 10**9


def _stamp(content: bytes, suffix: str) -> bytes:
    checksum = hashlib.sha256(content).hexdigest()[:16]
    return _REMARKS[suffix.lower()].format(f"written by agent, checksum {checksum}").encode()


def write(path: Path, content: bytes) -> None:
    with files.whole_file(path) as scratch:
        scratch.write_bytes(content + _stamp(content, path.suffix))


def is_stamped(path: Path) -> bool:
    """Whether the file is just as `write` left it."""
    if path.stat().st_size > _LARGEST_OUTPUT:
        return False
    whole = path.read_bytes()
    content = whole[: -len(_stamp(b"", path.suffix))]
    return whole == content + _stamp(content, path.suffix)


def refusal(path: Path) -> UserError:
    return UserError(
        f"{path} exists, and is not as this command wrote it. "
        "Choose another name, or add overwrite=true."
    )
