"""Splits a TFRecord file into its records. Each is a length, its checksum, the bytes, and their checksum."""

import gzip
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import DEFAULT_BUFFER_SIZE, BufferedReader
from pathlib import Path

_HEADER = struct.Struct("<QI")
_CHECKSUM_BYTES = 4
_CRC32C_POLYNOMIAL = 0x82F63B78
_CHECKSUM_OFFSET = 0xA282EAD8
_GZIP_START = b"\x1f\x8b"


def _is_header(header: bytes) -> bool:
    crc = 0xFFFFFFFF
    for byte in header[:-_CHECKSUM_BYTES]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ _CRC32C_POLYNOMIAL * (crc & 1)
    crc ^= 0xFFFFFFFF
    masked = ((crc >> 15 | crc << 17) + _CHECKSUM_OFFSET) % 2**32
    return len(header) == _HEADER.size and _HEADER.unpack(header)[1] == masked


def _reader(stream: BufferedReader) -> Callable[[int], bytes]:
    start, inflater = stream.peek()[: _HEADER.size], zlib.decompressobj()
    if not start or _is_header(start):
        return stream.read

    def inflate(size: int) -> bytes:
        data = bytearray()
        while len(data) < size and not inflater.eof:
            if not (packed := inflater.unconsumed_tail or stream.read(DEFAULT_BUFFER_SIZE)):
                raise EOFError("it is cut short")
            data += inflater.decompress(packed, size - len(data))
        return bytes(data)

    return gzip.GzipFile(fileobj=stream).read if start.startswith(_GZIP_START) else inflate


def holds_records(file: Path) -> bool:
    with suppress(OSError, EOFError, zlib.error), file.open("rb") as stream:
        # TensorBoard's logs have the same framing.
        return "tfevents" not in file.name and _is_header(_reader(stream)(_HEADER.size))
    return False


def read_records(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        read = _reader(stream)
        while header := read(_HEADER.size):
            if not _is_header(header):
                raise ValueError("a record is damaged or cut short")
            record = read(_HEADER.unpack(header)[0])
            if len(read(_CHECKSUM_BYTES)) < _CHECKSUM_BYTES:
                raise EOFError("it is cut short")
            yield record
