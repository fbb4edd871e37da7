"""Shows a long text a part at a time."""

from collections.abc import Sequence

_MORE = "[more from offset "


def split_lines(text: str) -> list[str]:
    """Split at line feeds, as `grep` does. A text that has none is split at carriage returns."""
    text = text if "\n" in text else text.replace("\r", "\n")
    return [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")] if text else []


def format_lines(lines: Sequence[str], first: int, limit: int, max_chars: int, *, numbered: bool = True) -> str:
    """Show as many of the lines as the limits allow, and say how to go on. `first` is the number of `lines[0]`.

    Mask secrets first, because a line may be cut inside one.
    """
    if not lines:
        return "[empty file]" if first == 1 else f"[the file ends before line {first}]"
    shown: list[str] = []
    room = max_chars
    for line in lines[:limit]:
        if shown and len(line) > room:
            break
        shown.append(f"{first + len(shown)}|{line[:room]}" if numbered else line[:room])
        room -= len(line) + 1
    notes = [f"[line {first} is cut at {max_chars} characters]"] if len(lines[0]) > max_chars else []
    if len(shown) < len(lines):
        notes.append(f"{_MORE}{first + len(shown)}]")
    return "\n".join(shown + notes)


def continuation_note(text: str) -> str:
    """Return the last line of `format_lines`, with its line break, if it says that there is more."""
    last_line = text.rpartition("\n")[2]
    return f"\n{last_line}" if last_line.startswith(_MORE) else ""
