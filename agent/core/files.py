"""Folders and files that appear whole or not at all, and folders that prove they are unchanged."""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from agent.core.errors import DamagedError, UserError

MANIFEST = "manifest.json"
_PARTIAL, _REPLACED = ".partial", ".replaced"
_RENAME_PAUSES = (0.05, 0.1, 0.25, 0.5, 1, 2, 4)


def shipped(relative: str) -> Path:
    """A data folder: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / relative if (package / relative).exists() else package.parent / relative


def user_path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111  (pathlib's raises on an unknown ~name)


def leaves_its_folder(name: str) -> bool:
    place = PureWindowsPath(name)  # which splits at both kinds of slash
    return bool(place.anchor) or ".." in place.parts


def require_own(folder: Path, names: Iterable[str]) -> None:
    """Before writing into these: a received folder may hold links to anything on this machine."""
    for path in (folder / name for name in names):
        if path.resolve() != folder.resolve() / path.name:
            raise UserError(
                f"{path} is a link, and a run writes only inside its own folder. "
                "Put a copy in its place, or delete it."
            )
        if path.is_file() and path.stat().st_nlink > 1:  # its other name keeps what it has
            with whole_file(path) as scratch:
                shutil.copyfile(path, scratch)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _own_checksum(manifest: dict[str, Any]) -> str:
    fields = {key: value for key, value in manifest.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _sync(path: Path) -> None:
    if path.is_dir() and os.name == "nt":  # Windows cannot open a folder
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _hidden(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name}{suffix}")


def rename(source: Path, target: Path) -> Path:
    """On Windows a rename fails while a virus scanner reads the new files, so it is tried again."""
    for pause in _RENAME_PAUSES:
        try:
            return source.replace(target)
        except PermissionError:
            time.sleep(pause)
    return source.replace(target)


@contextmanager
def sealed_folder(folder: Path, fields: dict[str, Any]) -> Iterator[Path]:
    """Yield a scratch folder to fill, then seal it with a manifest and move it to `folder`."""
    scratch, replaced = _hidden(folder, _PARTIAL), _hidden(folder, _REPLACED)
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch
        files = sorted(path for path in scratch.rglob("*") if path.is_file())
        hashes = {path.relative_to(scratch).as_posix(): _sha256(path) for path in files}
        manifest = {**fields, "files": hashes}
        manifest["checksum"] = _own_checksum(manifest)
        (scratch / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")
        for path in [*files, scratch / MANIFEST, scratch]:
            _sync(path)
        if folder.exists():  # Windows renames nothing over an existing folder
            shutil.rmtree(replaced, ignore_errors=True)
            rename(folder, replaced)
        rename(scratch, folder)
        _sync(folder.parent)
        shutil.rmtree(replaced, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def replacing_folder(folder: Path) -> Iterator[None]:
    """For a library that fills `folder` itself. If the block fails, what was there comes back."""
    replaced = _hidden(folder, _REPLACED)
    if folder.exists():
        shutil.rmtree(replaced, ignore_errors=True)
        rename(folder, replaced)
    try:
        yield
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        restore_replaced(folder)
        raise
    shutil.rmtree(replaced, ignore_errors=True)


def remove_folder(folder: Path) -> None:
    """Rename first, so that a kill cannot leave half a folder under its real name."""
    shutil.rmtree(rename(folder, _hidden(folder, _PARTIAL)), ignore_errors=True)


def restore_replaced(folder: Path) -> None:
    """Bring back the old `folder` if a kill fell between the two renames that replace it."""
    if not folder.exists() and _hidden(folder, _REPLACED).exists():
        rename(_hidden(folder, _REPLACED), folder)


def remove_partial_folders(parent: Path) -> None:
    for scratch in parent.glob(f".*{_PARTIAL}"):
        shutil.rmtree(scratch, ignore_errors=True)


def read_manifest(
    folder: Path, kind: str, newest_version: int, verify: Iterable[str] | None = None
) -> dict[str, Any]:
    """The manifest of a sealed folder, after checking the files in `verify` (by default all)."""
    try:
        return _read_manifest(folder, kind, newest_version, verify)
    except FileNotFoundError as error:
        raise DamagedError(f"{error.filename} is missing, so the {kind} is damaged.") from None
    except OSError as error:  # such as permissions: the files may well be whole
        raise UserError(f"{error.filename or folder} cannot be read: {error.strerror}.") from None


def _has_damaged_version(manifest: dict[str, Any], newest_version: int) -> bool:
    """Whether its checksum is right for a known version that differs from its own in one bit."""
    return any(
        manifest.get("checksum") == _own_checksum(manifest | {"format_version": known})
        for known in range(1, newest_version + 1)
        if (known ^ int(manifest["format_version"])).bit_count() == 1
    )


def _read_manifest(
    folder: Path, kind: str, newest_version: int, verify: Iterable[str] | None
) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        version = int(manifest["format_version"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise DamagedError(f"{path} is damaged: it cannot be read.") from None
    if version > newest_version and not _has_damaged_version(manifest, newest_version):
        raise UserError(
            f"{folder} has a newer format (version {version}; this release "
            f"reads up to {newest_version}). Upgrade agent to open it."
        )
    if manifest.get("checksum") != _own_checksum(manifest):
        raise DamagedError(f"{path} is damaged: its checksum does not match.")
    if manifest["kind"] != kind:
        raise UserError(f"{folder} holds a {manifest['kind']}, not a {kind}.")
    for name in manifest["files"] if verify is None else verify:
        if leaves_its_folder(name) or not (
            (folder / name).is_file() or not (folder / name).exists()
        ):
            raise DamagedError(f"{path} is damaged: {name} is no file of its folder.")
        if _sha256(folder / name) != manifest["files"].get(name):
            raise DamagedError(f"{folder / name} is damaged: its checksum does not match.")
    return manifest


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write, which becomes `path` only if the block succeeds."""
    scratch = _hidden(path, f".{os.getpid()}{_PARTIAL}")
    scratch.unlink(missing_ok=True)  # it might be a link
    try:
        yield scratch
        _sync(scratch)
        rename(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def make_folder(folder: Path, key: str) -> None:
    """Create the folder that the user's `key` points into, and prove that it can be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"{key}: cannot write in {folder} ({error.strerror}).") from None


def output_path(text: str, key: str, suffixes: Iterable[str]) -> Path:
    """Check a file that the user wants written, before any work is spent on it."""
    path = user_path(text)
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{key}={text}: the name must end in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise UserError(f"{key}={text} is a folder. Name a file.")
    if not path.parent.is_dir():
        raise UserError(f"{key}={text}: there is no folder {path.parent}. Create it first.")
    make_folder(path.parent, key)
    return path


def require_free(paths: Iterable[Path], overwrite: bool) -> None:
    """Refuse to replace any of these files, unless the user said `overwrite=true`."""
    for path in paths:
        if not overwrite and (path.exists() or path.is_symlink()):
            raise UserError(f"{path} exists. Choose another name, or add overwrite=true.")


def folder_bytes(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):  # a trainer may be pruning
                total += Path(parent, name).stat().st_size
    return total
