"""Atomic writes, and `.npz` files that carry a format version and never hold a pickle."""

import json
import math
import os
import stat
import sys
import time
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.sparse as sp

from .errors import InputError

if sys.platform != "win32":
    import fcntl

FORMAT_VERSION = 3
MAX_BYTES = 8 * 2**30
MAX_ROWS = 50_000_000
MAX_EMPTY_COLUMNS = 2**24  # hashed features leave most of their columns empty
# A small archive may unpack to this much, or to MAX_EXPANSION times its size if that is more.
ALWAYS_UNPACKED = 512 * 2**20
MAX_EXPANSION = 200
PARTIAL_FILES = f".{'[0-9a-f]' * 32}.partial"

PathLike = str | os.PathLike[str]
Arrays = dict[str, np.ndarray]


def cache_folder() -> Path:
    import platformdirs  # training and measuring do without it

    return Path(os.environ.get("GNNCAL_CACHE") or platformdirs.user_cache_dir("gnncal")).expanduser()


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Put the file's name before any input error or system error raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        is_relative = isinstance(error, FileNotFoundError) and not Path(path).expanduser().is_absolute()
        where = f" (looked from the folder {Path.cwd()})" if is_relative else ""
        raise InputError(f"{path}: {error.strerror or error}{where}") from None


def _replaced_file(target: Path) -> os.stat_result | None:
    """The status of the file that a write would replace, if there is one and it may be replaced."""
    try:
        status = target.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"it is {'a folder' if target.is_dir() else 'a pipe or device'}; name a file")
    if not status.st_mode & 0o222 or not os.access(target, os.W_OK):
        raise InputError("it is read-only; make it writable, or name another file")
    return status


def _remove_abandoned(folder: Path) -> None:
    """Remove the partial files of writers that were killed. A live writer holds a lock on its own."""
    for partial in folder.glob(PARTIAL_FILES):
        with suppress(OSError):
            if sys.platform != "win32":
                with partial.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    partial.unlink()
            elif time.time() - partial.stat().st_mtime > 10:
                partial.unlink()  # fails while the file is open


@contextmanager
def _partial_file(folder: Path) -> Iterator[IO[bytes]]:
    """A new, locked file, which is removed at the end unless it has been renamed."""
    while True:
        partial = folder / f".{uuid.uuid4().hex}.partial"
        try:
            with partial.open("xb") as file:
                if sys.platform != "win32":
                    with suppress(OSError):  # where files cannot be locked, none is taken for abandoned
                        fcntl.flock(file, fcntl.LOCK_EX)
                if partial.exists():  # another writer may have removed it just before it was locked
                    yield file
                    return
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def atomic(path: PathLike) -> Iterator[IO[bytes]]:
    """A binary file that replaces `path`, or the file that it links to, once it is complete. Permissions stay."""
    with naming(path):
        target = Path(os.path.realpath(path))
        old = _replaced_file(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(target.parent)
        with _partial_file(target.parent) as file:
            if old is not None and sys.platform != "win32":
                with suppress(OSError):  # some file systems have no permissions
                    os.chmod(file.name, stat.S_IMODE(old.st_mode))
                    os.chown(file.name, -1, old.st_gid)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":
                file.close()  # an open file cannot be renamed there
            os.replace(file.name, target)


def check_writable(path: PathLike) -> None:
    """Refuse an output that cannot be written, before the work that would fill it."""
    with naming(path):
        target = Path(os.path.realpath(path))
        _replaced_file(target)
        nearest = next(folder for folder in target.parents if folder.exists())
        with _partial_file(nearest):
            for name in target.relative_to(nearest).parts:
                (nearest / name).exists()  # fails for a name that is too long


def write_text(path: PathLike, text: str) -> None:
    with atomic(path) as file:
        file.write(text.encode())


def check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"format version {version} is newer than version {FORMAT_VERSION}; upgrade gnncal")


def check_size(unpacked: int, packed: int) -> None:
    limit = min(MAX_BYTES, max(ALWAYS_UNPACKED, MAX_EXPANSION * packed))
    if unpacked > limit:
        raise InputError(
            f"too large: it holds more than {limit // 2**20:,} MiB. The limit is {MAX_BYTES // 2**30} GiB, "
            f"and {MAX_EXPANSION} times an archive's size; unpack or split the file"
        )


def check_shape(rows: int, columns: int, stored: int) -> None:
    """Refuse a sparse matrix whose stated size is out of all proportion to its `stored` values."""
    if rows > MAX_ROWS or columns > max(MAX_EMPTY_COLUMNS, rows, 100 * stored):
        raise InputError(
            f"too large: a sparse matrix claims {rows:,} rows and {columns:,} columns for {stored:,} values; "
            "save it with its true shape"
        )


def check_dense_size(features: sp.csr_array) -> None:
    """A few bytes of a sparse matrix can claim any width."""
    size = 4 * math.prod(features.shape)
    if size > MAX_BYTES:
        raise InputError(f"too large: features of shape {features.shape} exceed {MAX_BYTES // 2**30} GiB")
    if size > ALWAYS_UNPACKED and features.shape[1] > 100 * features.nnz:
        raise InputError(f"too large: it claims {features.shape[1]:,} feature columns for {features.nnz:,} values")


def _read_array(file: IO[bytes], name: str, size: int) -> np.ndarray:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(f"{name} holds pickled objects, which are never loaded; save plain arrays")
    if math.prod(shape) * max(dtype.itemsize, 1) > size:
        raise InputError(f"{name} is truncated: it claims shape {shape}; save the file again")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


@contextmanager
def _damage(suffix: str) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError):
        raise
    except Exception as error:  # damage surfaces as zip, zlib, syntax or value errors
        cause = "the compressed data is corrupt" if isinstance(error, zlib.error) else error
        raise InputError(f"truncated, damaged or not an {suffix} file ({cause}); save or copy it again") from None


def read_npy(path: PathLike) -> np.ndarray:
    """The file's one array. Call it inside `naming`."""
    size = os.path.getsize(path)
    check_size(size, size)
    with _damage(".npy"), open(path, "rb") as file:
        return _read_array(file, "the file", size)


def read_npz(path: PathLike) -> Arrays:
    """Every array of the file. Call it inside `naming`."""
    arrays = {}
    with _damage(".npz"), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_size(sum(member.file_size for member in members), os.path.getsize(path))
        for member in members:
            with archive.open(member) as file:
                arrays[member.filename.removesuffix(".npy")] = _read_array(file, member.filename, member.file_size)
    return arrays


def save(path: PathLike, kind: str, meta: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
    header = {"format_version": FORMAT_VERSION, "kind": kind, "meta": json.dumps(meta, default=np.generic.item)}
    contents: dict[str, Any] = {key: np.asarray(value) for key, value in {**arrays, **header}.items()}
    if any(array.dtype.hasobject for array in contents.values()):
        raise ValueError("arrays of objects cannot be saved without a pickle")
    with atomic(path) as file:
        np.savez(file, **contents)


def load(path: PathLike, kind: str) -> tuple[dict[str, Any], Arrays]:
    """What `save` wrote. A file without our header gives empty metadata. Call it inside `naming`."""
    arrays = read_npz(path)
    try:
        version = int(arrays.pop("format_version", FORMAT_VERSION))
        meta = dict(json.loads(str(arrays.pop("meta")))) if "kind" in arrays else {}
    except (TypeError, ValueError, KeyError):
        raise InputError("its header is damaged; save it again") from None
    check_version(version)
    if (found := str(arrays.pop("kind", kind))) != kind:
        raise InputError(f"holds a saved {found!r}, where {kind!r} was expected")
    return meta, arrays


def pack_csr(prefix: str, matrix: sp.csr_array) -> Arrays:
    return {f"{prefix}_{part}": np.asarray(getattr(matrix, part)) for part in ("data", "indices", "indptr", "shape")}


def unpack_csr(prefix: str, arrays: Arrays) -> sp.csr_array:
    try:
        data, indices, indptr, shape = (arrays[f"{prefix}_{part}"] for part in ("data", "indices", "indptr", "shape"))
        matrix = sp.csr_array((data.astype(np.float32, copy=False), indices, indptr), shape=tuple(shape))
        matrix.check_format(full_check=True)
    except KeyError as error:
        raise InputError(f"the array {error} is missing") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"the {prefix}_* arrays are not a CSR matrix ({error})") from None
    check_shape(matrix.shape[0], matrix.shape[1], matrix.nnz)
    matrix.sum_duplicates()
    return matrix
