"""Compressed and UTF-16 files: read as UTF-8, and written back in the form they had."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from itertools import accumulate
from typing import IO

from msgspec import Struct

from convdoctor.support.limits import MAX_DECODED_BYTES, MIB

_USUAL_RATIO = 12
"""Conversations seldom compress better than this."""
_UNCHECKED_BYTES = 16 * MIB
"""Larger content is measured before it is loaded, so that refusing it costs no memory."""
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class FileForm(Struct, frozen=True):
    compression: str | None = None
    encoding: str | None = None


PLAIN = FileForm()


def _by_prefix(head: bytes, names: dict[bytes, str]) -> str | None:
    return next((name for magic, name in names.items() if head.startswith(magic)), None)


def is_plain(head: bytes) -> bool:
    return not head.startswith((*_COMPRESSIONS, *_ENCODINGS))


def decoded(file: IO[bytes], limit: int | None = None) -> tuple[bytes, FileForm]:
    """Return the content as UTF-8, or only about its first `limit` bytes. Raises ValueError."""
    compression = _by_prefix(file.read(4), _COMPRESSIONS)
    try:
        data = _unpacked(file, compression, limit or _UNCHECKED_BYTES)
        if limit is None and len(data) >= _UNCHECKED_BYTES:
            _check_size(file, compression)
            data = _unpacked(file, compression, MAX_DECODED_BYTES + 1)
    except _decompression_errors(compression) as error:
        raise _damaged(compression, error) from None
    encoding = _by_prefix(data, _ENCODINGS)
    if encoding:
        try:
            data = codecs.getincrementaldecoder(encoding)().decode(data, final=limit is None).encode()
        except UnicodeDecodeError as error:
            raise ValueError(f"it is UTF-16, and damaged at byte {error.start}") from None
    return data, FileForm(compression, encoding)


def opened(file: IO[bytes]) -> tuple[IO[bytes], FileForm]:
    """Open the content as UTF-8. Large content goes to an unnamed temporary file. Raises ValueError."""
    opening, form = decoded(file, _UNCHECKED_BYTES)
    file.seek(0)
    if form.encoding or len(opening) >= _UNCHECKED_BYTES:
        del opening
        return (io.BytesIO(decoded(file)[0]) if form.encoding else _spooled(file, form.compression)), form
    return io.BytesIO(opening), form


def _spooled(file: IO[bytes], compression: str | None) -> IO[bytes]:
    import tempfile

    try:
        spool = tempfile.TemporaryFile()  # noqa: SIM115
        likely_size = min(_USUAL_RATIO * file.seek(0, io.SEEK_END), MAX_DECODED_BYTES)
        chunks = _chunks(file, compression)
        for chunk in chunks:
            spool.write(chunk)
            if spool.tell() > likely_size:  # Measure the whole before writing more, so that it cannot fill the disk.
                position = file.tell()
                _check_size(file, compression)
                file.seek(position)
                spool.writelines(chunks)
    except _decompression_errors(compression) as error:
        raise _damaged(compression, error) from None
    except OSError as error:
        raise ValueError(f"it could not be unpacked into {tempfile.gettempdir()} ({error.strerror})") from None
    return spool


def _damaged(compression: str | None, error: Exception) -> ValueError:
    return ValueError(f"its {compression} data is damaged or cut short ({error})")


def _unpacked(file: IO[bytes], compression: str | None, enough: int) -> bytes:
    content = io.BytesIO()
    for chunk in _chunks(file, compression):
        content.write(chunk)
        if content.tell() >= enough:
            break
    return content.getvalue()


def _check_size(file: IO[bytes], compression: str | None) -> None:
    if any(total > MAX_DECODED_BYTES for total in accumulate(map(len, _chunks(file, compression)))):
        raise ValueError(f"it is over the limit of {MAX_DECODED_BYTES // MIB} MiB once decompressed")


def _chunks(file: IO[bytes], compression: str | None) -> Iterator[bytes]:
    import gzip

    file.seek(0)
    if compression == "zstd":
        return _zstd_chunks(file)
    stream = gzip.GzipFile(fileobj=file, mode="rb") if compression else file
    return iter(lambda: stream.read(1 << 16), b"")


def _zstd_chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Decompress frame by frame, because zstandard's stream reader takes a truncated frame for a whole one."""
    import zstandard

    frame = None
    while data := file.read(512):  # small reads bound what one step can expand to
        while data:
            frame = frame or zstandard.ZstdDecompressor().decompressobj()
            yield frame.decompress(data)
            data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame is not None:
        raise EOFError("the last frame is incomplete")


def _decompression_errors(compression: str | None) -> tuple[type[Exception], ...]:
    if compression == "zstd":
        import zstandard

        return (zstandard.ZstdError, EOFError)
    import gzip
    import zlib

    return (gzip.BadGzipFile, zlib.error, EOFError)


def encoded(data: bytes, form: FileForm) -> bytes:
    if form.encoding:
        data = data.decode().encode(form.encoding)
    if form.compression == "gzip":
        import gzip

        return gzip.compress(data, compresslevel=6, mtime=0)
    if form.compression == "zstd":
        import zstandard

        return zstandard.compress(data)
    return data
