from core.delivery.call_log import CallLog
from core.platforms.adapter import CallKind
from core.platforms.types import Address


def test_a_line_truncated_by_a_full_disk_does_not_hide_later_pauses(tmp_path):
    log = CallLog(file := tmp_path / "calls")
    for chat in ("whole", "cut off"):
        log.add(Address("", chat), CallKind.SEND)
    file.write_bytes(file.read_bytes()[:-9])
    log.add(Address("", "joined to it"), CallKind.SEND)
    log.add_pause("paused", 600)
    calls, pauses = CallLog(file).load()
    assert ([to.chat for to, *_ in calls], [chat for chat, _ in pauses]) == (["whole"], ["paused"])
