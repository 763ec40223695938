"""Reading a file whole, within a limit, and replacing one without losing anything.

Every writer goes through `replacing`, which has one rule: a file is replaced only if nothing that
the user put there is lost, or on request. Most outputs show this by a seal, which is a digest of
the file, kept in a comment. It no longer matches once the file has been edited.
"""

import gzip
import hashlib
import io
import os
import shutil
import stat
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from bdl_pymc.errors import BDLError, TooLargeError, warn

type PathLike = str | os.PathLike[str]
# Says what a user would lose with an existing file, as in "holds 3 results"; None if nothing.
type WouldLose = Callable[[Path], str | None]

DEFAULT_ENCODING = "utf-8"
LOCK_SECONDS = 600  # longer than recording into the largest table takes
OWNER_ONLY = stat.S_IRUSR | stat.S_IWUSR
_EVERYONE = 0o666

_SEAL_LABEL, _SEAL_DIGITS = b"bdl-pymc seal ", 16
SEAL = _SEAL_LABEL.decode() + "0" * _SEAL_DIGITS  # a writer puts this where its seal is to go
_LARGEST_OUTPUT = 10**10  # bytes


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise BDLError(f"Expected the path of a file, not {type(path).__name__} {path!r:.60}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's raises on an unknown ~name)


def error_at(path: Path, line: int | None, message: object) -> BDLError:
    kind = type(message) if isinstance(message, BDLError) else BDLError
    return kind(f"{path}, line {line}: {message}" if line else f"{path}: {message}")


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            size = path.stat().st_size  # a pipe has none to check beforehand
            content = b""
            if size <= limit:
                content = file.read() if size else file.read(limit + 1)
    except OSError as error:
        raise BDLError(f"Cannot read {path}: {error.strerror}.") from None
    if max(size, len(content)) > limit:
        raise TooLargeError(f"{path} is larger than the limit of {limit // 10**6:,} MB.")
    return _unpacked(content, path, limit) if is_gzipped(path) else content


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def extension(path: Path) -> str:
    """Return the extension that names a file's format: .bif for both net.bif and NET.BIF.gz."""
    return Path(path.stem if is_gzipped(path) else path).suffix.lower()


def _unpacked(content: bytes, path: Path, limit: int) -> bytes:
    try:
        with gzip.open(io.BytesIO(content)) as file:
            if file.seek(limit + 1) > limit:  # seeking unpacks, but keeps nothing
                raise TooLargeError(
                    f"{path} unpacks to more than the limit of {limit // 10**6:,} MB."
                )
            file.seek(0)
            return file.read()
    except (OSError, EOFError, zlib.error) as error:
        raise error_at(path, None, f"This is no gzip file, or is damaged ({error}).") from None


def decode(content: bytes, encoding: str, path: Path, option: str = "--encoding") -> str:
    """Return the text, with its byte-order mark if it has one."""
    cure = f"Save it as UTF-8, or give its encoding ({option}), such as cp1252 or utf-16."
    try:
        text = content.decode(encoding)
    except LookupError:
        raise BDLError(f"There is no text encoding called {encoding!r}.") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise error_at(path, line, f"This is not {encoding} text. {cure}") from None
    if "\0" in text:
        raise error_at(path, None, f"This is not {encoding} text. {cure}")
    return text


def has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def check_writable(
    path: Path, would_lose: WouldLose | None = None, overwrite: bool = False
) -> None:
    """Refuse a destination that `replacing` would refuse, so that no work is done in vain."""
    target = Path(os.path.realpath(path))
    try:
        if not target.parent.is_dir():
            raise BDLError(f"Cannot write {path}: there is no folder {path.parent}.")
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(target.stat().st_mode):
                kind = "a folder" if target.is_dir() else "not an ordinary file"
                raise BDLError(f"Cannot write {path}: it is {kind}.")
            if not os.access(target, os.W_OK):
                raise BDLError(f"Cannot write {path}: it is read-only.")
        with tempfile.TemporaryFile(dir=target.parent, buffering=0) as trial:
            trial.write(b"0")
        if would_lose and not overwrite and has_content(path) and (loss := would_lose(path)):
            raise BDLError(
                f"{path} exists, and {loss}. Choose another name, or ask for it to be replaced "
                "(overwrite=True, --overwrite)."
            )
    except OSError as error:
        raise BDLError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other process is updating this file, and keep them out meanwhile."""
    check_writable(path)
    target = Path(os.path.realpath(path))
    # Anyone may open it, so that one that is left by a crash locks nobody out.
    lock_file = target.with_name(f".{target.name}.bdl-lock")
    lock = FileLock(lock_file, timeout=LOCK_SECONDS, mode=_EVERYONE)
    try:
        lock.acquire()
    except Timeout:
        raise BDLError(f"Another command is still writing {path}. Try again later.") from None
    except OSError as error:
        raise BDLError(f"Cannot lock {path}: {error.strerror or error}.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # while it is held: whoever waits for it then makes a new one
            lock_file.unlink()
        lock.release()


@contextmanager
def replacing(
    path: PathLike,
    would_lose: WouldLose | None = None,
    overwrite: bool = False,
    *,
    private: bool | Path = False,
) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` if the block succeeds.

    It has the same extension. A link is followed, and an existing file keeps its group and its
    permissions. `would_lose` is None only where the new file holds all of the old one.

    A file that holds cases is `private`. Given their table, it is open to nobody who cannot read
    that table. Given True, it is open to its owner only.
    """
    path = as_path(path)
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".{uuid.uuid4().hex[:12]}.tmp{path.suffix}"
    try:
        check_writable(path, would_lose, overwrite)
        temporary.touch(OWNER_ONLY if private or target.exists() else _EVERYONE, exist_ok=False)
        if target.exists():
            shutil.copystat(target, temporary)
            if not _take_owners(temporary, target):
                warn(f"{path} cannot keep its group, since you are not a member of it.")
        elif isinstance(private, Path):
            shutil.copymode(private, temporary)
            _take_owners(temporary, private)
        if private:
            _restrict(temporary, private)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise BDLError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def _take_owners(file: Path, model: Path) -> bool:
    """Give a file another's group, and its owner if we may. Returns whether it has the group."""
    status, wanted = file.stat(), model.stat()
    with suppress(PermissionError):
        if status.st_gid != wanted.st_gid:
            os.chown(file, -1, wanted.st_gid)
        if status.st_uid != wanted.st_uid:  # only an administrator may give a file away
            os.chown(file, wanted.st_uid, -1)
    has_group = file.stat().st_gid == wanted.st_gid
    if not has_group:
        file.chmod(_for_another_group(status.st_mode))
    return has_group


def _for_another_group(mode: int) -> int:
    """Return the same permissions, but the group may do only what everyone may."""
    others_as_group = (mode & stat.S_IRWXO) << 3
    return (mode & ~stat.S_IRWXG) | (mode & others_as_group)


def _restrict(file: Path, table: bool | Path) -> None:
    """Take from a file every permission that its table lacks, but for its owner's."""
    status, allowed = file.stat(), 0
    if isinstance(table, Path):
        allowed = table.stat().st_mode & _EVERYONE
        if table.stat().st_gid != status.st_gid:
            allowed = _for_another_group(allowed)
    file.chmod((status.st_mode & allowed) | OWNER_ONLY)


def sealed(content: bytes, kind: str) -> bytes:
    """Return the content, with the digits of its last seal filled in.

    They depend on the `kind`, such as "trace", so that one kind of output never replaces another.
    """
    before, label, rest = content.rpartition(_SEAL_LABEL)
    after = rest[_SEAL_DIGITS:]
    digest = hashlib.sha256(kind.encode())
    for part in (before, label, after):
        digest.update(part)
    return b"".join([before, label, digest.hexdigest()[:_SEAL_DIGITS].encode(), after])


def unless_sealed(kind: str, *others: str) -> WouldLose:
    """Only our own unedited output of one of these kinds can be replaced without loss."""

    def would_lose(path: Path) -> str | None:
        with suppress(BDLError):  # what cannot be read may be anything
            content = read_bytes(path, _LARGEST_OUTPUT)
            if any(sealed(content, accepted) == content for accepted in (kind, *others)):
                return None
        return f"has been edited, or is no {kind} that bdl-pymc has sealed as its own"

    return would_lose


def write_bytes(
    path: PathLike,
    content: bytes,
    would_lose: WouldLose | None,
    overwrite: bool,
    *,
    private: bool | Path = False,
) -> None:
    """Replace a file whole. A name that ends in .gz compresses it."""
    with replacing(path, would_lose, overwrite, private=private) as temporary:
        temporary.write_bytes(gzip.compress(content) if is_gzipped(temporary) else content)
