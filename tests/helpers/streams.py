"""The two framings in which providers stream."""

import json
import struct
import zlib


def events(*values):
    """Server-sent events. One that has a type is also named by it."""
    names = [f"event: {value['type']}\n" if "type" in value else "" for value in values]
    return "".join(f"{name}data: {json.dumps(value)}\n\n" for name, value in zip(names, values, strict=True)).encode()


def aws_frame(kind, name, payload):
    """One frame of AWS's binary event stream. `kind` is event or exception."""
    headers = b""
    for key, value in ((":message-type", kind), (f":{kind}-type", name), (":content-type", "application/json")):
        headers += struct.pack("B", len(key)) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
    content = headers + json.dumps(payload).encode()
    lengths = struct.pack(">II", len(content) + 16, len(headers))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + content
    return frame + struct.pack(">I", zlib.crc32(frame))
