"""An agent as one .zip file."""

import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from agent.core import files
from agent.core.errors import DamagedError, UserError

LARGEST_CONTENT = 500 * 10**6
_LARGEST_TEXT, _MOST_MEMBERS = 10**7, 100
_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ValueError)


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


@contextmanager
def packing(path: Path) -> Iterator[Path]:
    """Yield a folder to make. Its files become the archive."""
    with tempfile.TemporaryDirectory() as scratch, files.whole_file(path) as partial:
        yield (folder := Path(scratch, "agent"))
        if files.folder_bytes(folder) > LARGEST_CONTENT:
            raise UserError("This agent is past a .zip's limit of 500 MB. Share its folder.")
        with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as packed:
            for file in sorted(folder.iterdir()):
                packed.write(file, file.name)


@contextmanager
def unpacked(path: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yield a folder with the files `names`, which may lie in a folder of the archive."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in _read(path, names).items():
            Path(scratch, name).write_bytes(content)
        try:
            yield Path(scratch)
        except UserError as error:
            raise type(error)(str(error).replace(scratch, str(path))) from None


def _read(path: Path, names: Sequence[str]) -> dict[str, bytes]:
    if path.stat().st_size > LARGEST_CONTENT:
        raise UserError(f"{path} is past the limit of 500 MB.")
    try:
        with zipfile.ZipFile(path) as packed:
            _check_members(path, packed.infolist())
            members = {name: _member(path, packed, name) for name in names}
            # The declared size bounds what is inflated, even where it lies.
            return {
                name: packed.open(each).read(each.file_size + 1) for name, each in members.items()
            }
    except UserError:
        raise
    except _FAULTS as error:
        raise DamagedError(f"{path} is damaged, or is no .zip: {error}.") from None


def _check_members(path: Path, members: list[zipfile.ZipInfo]) -> None:
    if len(members) > _MOST_MEMBERS or sum(each.file_size for each in members) > LARGEST_CONTENT:
        raise UserError(f"{path} unpacks past the limit of 500 MB in {_MOST_MEMBERS} files.")
    for each in members:
        if files.leaves_its_folder(each.filename):
            raise UserError(f"{path} holds {each.filename!r}, a path that leaves its folder.")
        if each.filename.endswith(".json") and each.file_size > _LARGEST_TEXT:
            raise UserError(f"{path} holds {each.filename!r}, which is past the limit of 10 MB.")
        if each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UserError(f"{path} is packed in an unusual way. Zip it again with deflate.")


def _member(path: Path, packed: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    found = [each for each in packed.infolist() if PureWindowsPath(each.filename).name == name]
    if not found:
        raise UserError(f"{path} is not an agent: it has no {name}.")
    return min(found, key=lambda each: len(each.filename))
