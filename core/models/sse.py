"""Parses server-sent events."""


class SseParser:
    """An incremental parser that extracts the data of each event."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._after_carriage_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the data of each event that this chunk completes."""
        lines = (chunk.removeprefix(b"\n") if self._after_carriage_return else chunk).splitlines(keepends=True)
        self._after_carriage_return = chunk.endswith(b"\r")
        complete = []
        for line in lines:
            if not line.endswith((b"\n", b"\r")):
                self._partial.append(line)
                break
            if self._partial:
                line, self._partial = b"".join((*self._partial, line)), []
            if line.startswith(b"data:"):
                self._data.append(line[5:].strip())
            elif line.isspace() and self._data:
                complete.append(b"\n".join(self._data))
                self._data = []
        return [data for data in complete if data]

    def close(self) -> list[bytes]:
        """Return the last event if it is unterminated. Some servers omit the final blank line."""
        return self.feed(b"\n\n")
