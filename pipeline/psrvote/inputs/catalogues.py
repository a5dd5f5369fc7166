"""From what users name as a catalogue to its texts: a file, a folder or an archive, compressed or not."""

import io
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple, TypeVar

from psrvote.errors import BadArchive, BadCandidate, UsageError
from psrvote.formats.compression import ENDINGS, inflated, read_up_to
from psrvote.inputs.members import tar_members, zip_members

MAX_BYTES = 64 << 20
"""Of a catalogue's file, and of all the text in a folder or an archive."""

_TOO_LARGE = f"a catalogue may have at most {MAX_BYTES >> 20} MiB"
_MAX_DEPTH = 3
_DATABASE = "psrcat.db"  # The ATNF's package also has glitch.db, references and C sources, which list no periods.
_PAR_ENDINGS = (".par", ".eph")

AnyPath = TypeVar("AnyPath", bound=PurePath)


class CatalogueFile(NamedTuple):
    path: PurePath
    text: str

    fault: str = ""
    """Why there is no text."""


def catalogue_files(path: Path) -> list[CatalogueFile]:
    """The file itself, or the psrcat.db and par files of a folder or an archive, in the order of reading."""
    if not (path.is_dir() or path.is_file()):
        raise UsageError(f"{path}: there is no such catalogue file")
    try:
        files = _within_limit(map(_read, _in_folder(path))) if path.is_dir() else _unpacked(path)
    except (BadArchive, BadCandidate) as fault:
        raise UsageError(f"{path}: {fault}") from None
    if not files:
        raise UsageError(f"{path} holds no {_DATABASE} and no .par files. A table is named by itself, and saved as CSV")
    return files


def copy_catalogue(source: Path, copy: Path) -> None:
    """Copy a file, or as much of a folder as is read."""
    if not source.is_dir():
        shutil.copyfile(source, copy)
        return
    for file in _in_folder(source):
        if not _read(file).fault:
            (target := copy / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)


def name_of_par(path: PurePath) -> str:
    """The pulsar that a par file is named after; empty for any other file."""
    plain = _uncompressed(path)
    return plain.stem if plain.suffix.lower() in _PAR_ENDINGS else ""


def _uncompressed(path: PurePath) -> PurePath:
    return path.with_suffix("") if path.suffix.lower() in ENDINGS else path


def _is_wanted(path: PurePath) -> bool:
    is_hidden = any(part.startswith(".") for part in path.parts)  # As the ._ file that macOS packs beside each.
    return not is_hidden and bool(name_of_par(path) or _uncompressed(path).name.lower() == _DATABASE)


def _uppermost(paths: list[AnyPath]) -> list[AnyPath]:
    """Those in the fewest folders, since a subfolder is apt to hold old ones. Par files come last, and so prevail."""
    depth = min((len(path.parts) for path in paths), default=0)
    return sorted((path for path in paths if len(path.parts) == depth), key=lambda path: (name_of_par(path) > "", path))


def _in_folder(folder: Path) -> list[Path]:
    for depth in range(_MAX_DEPTH):
        if found := [path for path in folder.glob("*/" * depth + "*") if _is_wanted(path.relative_to(folder))]:
            return _uppermost(found)
    return []


def _read(path: Path) -> CatalogueFile:
    if not path.is_file():
        return CatalogueFile(path, "", "it is no file, or a link that leads nowhere")
    try:
        with path.open("rb") as file:
            return _decoded(path, file.read(MAX_BYTES + 1))
    except PermissionError:
        return CatalogueFile(path, "", "it may not be read")


def _decoded(path: PurePath, data: bytes) -> CatalogueFile:
    try:
        content = inflated(data, MAX_BYTES)
    except BadCandidate as fault:
        return CatalogueFile(path, "", str(fault))
    if content is None or len(content) > MAX_BYTES:
        return CatalogueFile(path, "", _TOO_LARGE)
    if b"\0" in content[:1000]:
        return CatalogueFile(path, "", "it is not UTF-8 text")
    return CatalogueFile(path, io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace").read())


def _unpacked(path: Path) -> list[CatalogueFile]:
    """A file's own text, or its members'. Browsers rename and decompress downloads, so only the content tells which."""
    with path.open("rb") as file:
        packed = file.read(MAX_BYTES + 1)
    if len(packed) > MAX_BYTES or (data := inflated(packed, MAX_BYTES)) is None:
        raise BadArchive(_TOO_LARGE)
    if not data.startswith(b"PK\3\4") and not data.startswith(b"ustar", 257):
        return [_decoded(path, data)]
    found = {file.path: file for file in _within_limit(_members(data, path))}
    return [found[name] for name in _uppermost(list(found))]


def _within_limit(files: Iterable[CatalogueFile]) -> list[CatalogueFile]:
    kept, size = [], 0
    for file in files:
        kept.append(file)
        size += len(file.text)
        if size > MAX_BYTES or file.fault == _TOO_LARGE:
            raise BadArchive(_TOO_LARGE)
    return kept


def _members(data: bytes, path: Path) -> Iterator[CatalogueFile]:
    archive = io.BufferedReader(io.BytesIO(data))
    for member in zip_members(archive) if data.startswith(b"PK") else tar_members(archive, 0):
        if not _is_wanted(name := PurePath(member.name)):
            continue
        if member.link is not None:
            yield CatalogueFile(path / name, "", "it is a link; pack with tar -h")
            continue
        with member.open() as opened:
            yield _decoded(path / name, read_up_to(MAX_BYTES + 1, opened, BadArchive))
