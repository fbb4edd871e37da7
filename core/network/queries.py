"""The POST requests that only say what to download: git's fetch, and Git LFS's list of files.

Each body is written anew from the parts that the download needs, so that no other text in it reaches the host.
"""

import json
import re
import zlib
from collections.abc import Iterator

MAX_QUERY_BYTES = 4 * 2**20

_OBJECT_ID = rb"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_GIT_OPTION = (
    rb"multi_ack(_detailed)?|no-done|side-band(-64k)?|sideband-all|thin-pack|no-progress|include-tag|ofs-delta"
    rb"|shallow|deepen-(since|not|relative)|filter|object-format=sha(1|256)|peel|symrefs|unborn|wait-for-done"
)
_GIT_LINE = re.compile(
    rb"(want|have|shallow) %b|done|deepen(-since)? \d{1,10}|command=(fetch|ls-refs|bundle-uri)|packfile-uris https?"
    rb"|filter (blob:none|blob:limit=\d{1,10}|tree:\d)|(want-ref|deepen-not) \S+|%b" % (_OBJECT_ID, _GIT_OPTION)
)
_GIT_FIRST_WANT = re.compile(rb"(want %b) (.*)" % _OBJECT_ID)  # in version 0, it also lists the client's options
_GIT_REF_NAME = re.compile(rb"(want-ref|deepen-not) \S+\n")
_GIT_REF_FOLDER = re.compile(rb"HEAD|refs/(heads|tags|remotes|notes|pull|merge-requests)/|refs/(?=$|.*/)")
_SEPARATOR_LENGTHS = (0, 1, 2)


def is_query_path(path: str) -> bool:
    return "?" not in path and path.endswith(tuple(_REBUILDERS))


def rebuild_query(path: str, body: bytes, *, compressed: bool) -> bytes | None:
    """Return the body to send, uncompressed, or None if this is not such a request."""
    rebuild = next(each for ending, each in _REBUILDERS.items() if path.endswith(ending))
    try:
        return rebuild(_decompress(body) if compressed else body) if len(body) <= MAX_QUERY_BYTES else None
    except (ValueError, RecursionError, zlib.error):
        return None


def holds_ref_names(body: bytes) -> bool:
    """Whether a rebuilt fetch still holds text of the command's choice. Few servers and options call for that."""
    return bool(_GIT_REF_NAME.search(body))


def _decompress(body: bytes) -> bytes:
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
    whole = unpacker.decompress(body, MAX_QUERY_BYTES)
    if not unpacker.eof or unpacker.unused_data:
        raise ValueError("not one whole gzip stream")
    return whole


def _rebuild_git_fetch(body: bytes) -> bytes:
    rebuilt = bytearray()
    for packet in _git_packets(body):
        if isinstance(packet, int):
            rebuilt += b"%04x" % packet
        elif line := _rebuild_git_line(packet):
            rebuilt += b"%04x%b\n" % (len(line) + 5, line)
    return bytes(rebuilt)


def _git_packets(body: bytes) -> Iterator[bytes | int]:
    """Yield each packet's line, or for a separator its number. A packet starts with its length in hex."""
    start = 0
    while start < len(body):
        length = int(body[start : start + 4], 16)
        end = start + max(length, 4)
        if end > len(body) or not (length in _SEPARATOR_LENGTHS or length > 4):
            raise ValueError("a packet has a wrong length")
        yield length if length in _SEPARATOR_LENGTHS else body[start + 4 : end].removesuffix(b"\n")
        start = end


def _rebuild_git_line(line: bytes) -> bytes:
    """Return the line to send, which is empty if the fetch does without it."""
    if line.startswith((b"agent=", b"session-id=")):
        return b""
    if line.startswith(b"ref-prefix "):  # git picks what it wants from a longer list
        folder = _GIT_REF_FOLDER.match(line.removeprefix(b"ref-prefix "))
        return b"ref-prefix " + folder[0] if folder else b""  # a ref is never outside a folder
    if first := _GIT_FIRST_WANT.fullmatch(line):
        options = [option for option in dict.fromkeys(first[2].split()) if re.fullmatch(_GIT_OPTION, option)]
        return b" ".join((first[1], *options))
    if not _GIT_LINE.fullmatch(line):
        raise ValueError("not a line of a fetch")
    return line


def _rebuild_lfs_download(body: bytes) -> bytes:
    match json.loads(body):
        case {"operation": "download", "objects": list(objects)}:
            return json.dumps({"operation": "download", "objects": list(map(_lfs_object, objects))}).encode()
    raise ValueError("not a list of downloads")


def _lfs_object(entry: object) -> dict[str, object]:
    match entry:
        case {"oid": str(object_id), "size": int(size)} if (
            re.fullmatch("[0-9a-f]{64}", object_id) and 0 <= size < 2**48
        ):
            return {"oid": object_id, "size": size}
    raise ValueError("not an object's id and size")


_REBUILDERS = {"/git-upload-pack": _rebuild_git_fetch, "/info/lfs/objects/batch": _rebuild_lfs_download}
