"""Parses server-sent events."""


class SseParser:
    """An incremental parser that extracts the data of each event."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []  # the pieces of an event whose blank line has not arrived
        self._after_carriage_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the data of each event that this chunk completes."""
        if self._after_carriage_return or b"\r" in chunk:
            chunk = self._with_line_feeds(chunk)
        if self._unfinished and b"\n\n" in self._unfinished[-1][-1:] + chunk:
            chunk, self._unfinished = b"".join((*self._unfinished, chunk)), []
        events = chunk.split(b"\n\n")
        if rest := events.pop():
            self._unfinished.append(rest)
        return list(filter(None, map(_data_of, events)))

    def close(self) -> list[bytes]:
        """Return the last event if it is unterminated. Some servers omit the final blank line."""
        return self.feed(b"\n\n")

    def _with_line_feeds(self, chunk: bytes) -> bytes:
        """Replace the other two line endings, CR and CR LF. The second may be split between chunks."""
        rest = chunk.removeprefix(b"\n") if self._after_carriage_return else chunk
        self._after_carriage_return = chunk.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _data_of(event: bytes) -> bytes:
    return b"\n".join([line[5:].strip() for line in event.split(b"\n") if line.startswith(b"data:")])
