"""Files are written whole or not at all."""

import secrets
from pathlib import Path

from tcsim.isa.errors import FileError


def write_whole(path: Path, content: bytes) -> None:
    """What was at `path` stays there unless all of the new content reaches the disk."""
    final = path.resolve()
    draft = final.parent / f".{secrets.token_hex(8)}.part"
    try:
        try:
            draft.write_bytes(content)
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}.") from None


def require_writable(path: Path) -> None:
    """Refuse a bad output path before the work, not after it."""
    if path.is_dir():
        raise FileError(f"Cannot write {path}: it is a folder.")
    if not path.resolve().parent.is_dir():
        raise FileError(f"Cannot write {path}: there is no folder {path.parent}.")
