"""The seccomp filter of a confined process: which system calls fail at once, and which its supervisor answers."""

import errno
import functools
import os
import socket
import struct
import termios
from collections.abc import Iterable

from core.terminals import landlock

MARKER_LIMIT = 10  # RLIMIT_LOCKS, which the kernel no longer enforces. `process_trees` marks processes with it.
AT_FDCWD = -100
TIOCGPTPEER = 0x5441

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# Each call's number on those architectures, or None where it does not exist.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "add_key": (248, 217),
    "bind": (49, 200),
    "chmod": (90, None),
    "chown": (92, None),
    "connect": (42, 203),
    "fallocate": (285, 47),
    "fanotify_init": (300, 262),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "fremovexattr": (199, 16),
    "fsetxattr": (190, 7),
    "futimesat": (261, None),
    "inotify_add_watch": (254, 27),
    "inotify_init": (253, None),
    "inotify_init1": (294, 26),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "lchown": (94, None),
    "listen": (50, 201),
    "lremovexattr": (198, 15),
    "lsetxattr": (189, 6),
    "mq_open": (240, 180),
    "mq_unlink": (241, 181),
    "msgctl": (71, 187),
    "msgget": (68, 186),
    "msgrcv": (70, 188),
    "msgsnd": (69, 189),
    "open": (2, None),
    "openat": (257, 56),
    "prctl": (157, 167),
    "prlimit": (302, 261),
    "removexattr": (197, 14),
    "request_key": (249, 218),
    "seccomp": (317, 277),
    "semctl": (66, 191),
    "semget": (64, 190),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setpriority": (141, 140),
    "setrlimit": (160, 164),
    "setxattr": (188, 5),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "shmget": (29, 194),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "truncate": (76, 45),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "utime": (132, None),
    "utimensat": (280, 88),
    "utimes": (235, None),
}
_FIRST_UNKNOWN_CALL = 463  # `setxattrat`. Programs fall back to older calls when the newer ones are missing.

METADATA_CALLS = (
    *("chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "fchownat", "lchown", "utimensat"),
    *("setxattr", "fsetxattr", "lsetxattr", "removexattr", "fremovexattr", "lremovexattr"),
)
_WATCH_CALLS = ("inotify_init", "inotify_init1", "inotify_add_watch")
_MISSING_CALLS = (
    "fanotify_init",  # it names the files that are used in any folder
    "io_uring_setup",  # its operations do not pass through this filter
    *("add_key", "keyctl", "request_key"),  # the user's keyrings
    # These reach the memory and messages of the user's other programs by number, with no path for Landlock to check.
    *("shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl"),
    *("msgget", "msgsnd", "msgrcv", "msgctl", "mq_open", "mq_unlink"),
    *("utime", "utimes", "futimesat"),  # C libraries implement these with `utimensat`
)
_FILE_ATTRIBUTE_IOCTLS = (0x40086602, 0x401C5820, 0x40806685)  # as for `chattr`, and enabling fs-verity
_RESERVE_SPACE_IOCTLS = (0x40305828, 0x4030582A, 0x40305839)  # older forms of `fallocate`
_FALLOC_FL_PUNCH_HOLE = 2
_PR_SET_DUMPABLE, _NETLINK_ROUTE, _MSG_FASTOPEN, _SOCKET_TYPE_MASK = 4, 0, 0x20000000, 0xF

Code = list[bytes]  # classic BPF instructions
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16


@functools.cache
def call_numbers() -> dict[str, int]:
    """Return the number of each call that this machine has."""
    column = list(_ARCHITECTURES).index(os.uname().machine)
    return {name: number for name, numbers in _NUMBERS.items() if (number := numbers[column]) is not None}


@functools.cache
def build(landlock_version: int, *, supervised: bool, open_network: bool, serves_proc: bool) -> bytes:
    """Return the filter. It sees only a call's registers, so calls that it cannot judge go to the supervisor."""
    rules = {name: _fail(errno.ENOSYS) for name in _MISSING_CALLS}
    rules |= _process_rules() | _network_rules(landlock_version, supervised, open_network)
    rules["ioctl"] = _argument(1) + _if_in((*_FILE_ATTRIBUTE_IOCTLS, *_RESERVE_SPACE_IOCTLS, termios.TIOCSTI), _REFUSE)
    # It could fill the disk at once, between two checks. Programs write the blocks where a disk does not support it.
    rules["fallocate"] = _argument(1) + _if(_FALLOC_FL_PUNCH_HOLE, _ALLOW, _IF_ANY_BIT) + _fail(errno.EOPNOTSUPP)
    if landlock_version < landlock.TRUNCATE_VERSION:
        rules["truncate"] = _REFUSE
    if supervised:
        rules |= dict.fromkeys((*METADATA_CALLS, *_WATCH_CALLS, "connect", "bind", "listen", "unlink"), _NOTIFY)
        rules["unlinkat"] = _argument(0) + _if(AT_FDCWD & 0xFFFFFFFF, _NOTIFY)  # like `unlink`, may name shared memory
        rules["ioctl"] += _if(TIOCGPTPEER, _NOTIFY)
        # Programs open pseudo-terminals and shared memory with these flags. Other files are spared the delay.
        may_be_device = _if(os.O_RDWR, _if(os.O_NOCTTY | os.O_EXCL | os.O_NOFOLLOW, _NOTIFY, _IF_ANY_BIT), _IF_ANY_BIT)
        reads_a_file = _if(os.O_ACCMODE | os.O_DIRECTORY | os.O_PATH, _ALLOW, _IF_ANY_BIT) + _NOTIFY
        opening = may_be_device + (reads_a_file if serves_proc else [])
        rules |= {"open": _argument(1) + opening, "openat": _argument(2) + opening}
    code = [_step(_LOAD, _ARCHITECTURE_OFFSET), *_unless(_ARCHITECTURES[os.uname().machine], _REFUSE)]
    code += [_step(_LOAD, _NUMBER_OFFSET), *_if(_FIRST_UNKNOWN_CALL, _fail(errno.ENOSYS), _IF_AT_LEAST)]
    for name, number in call_numbers().items():
        if name in rules:
            code += _if(number, rules[name] + _ALLOW)
    return b"".join(code + _ALLOW)


def _process_rules() -> dict[str, Code]:
    """Keep a process from changing the limits or priority of others, and from hiding from the gateway."""
    change_limit = _argument(0) + _unless(0, _REFUSE) + _argument(1) + _if(MARKER_LIMIT, _REFUSE)
    return {
        "prlimit": _argument(2) + _unless(0, change_limit) + _argument(2, high=True) + _unless(0, change_limit),
        "setrlimit": _argument(0) + _if(MARKER_LIMIT, _REFUSE),
        "setpriority": _argument(0) + _unless(os.PRIO_PROCESS, _REFUSE) + _argument(1) + _unless(0, _REFUSE),
        "prctl": _argument(0) + _if(_PR_SET_DUMPABLE, _fail(0)),  # reported as done
    }


def _network_rules(landlock_version: int, supervised: bool, open_network: bool) -> dict[str, Code]:
    socket_type = [*_argument(1), _step(_AND, _SOCKET_TYPE_MASK)]
    tcp = _argument(2) + _if_in((0, socket.IPPROTO_TCP), _NOTIFY if supervised else _REFUSE)
    internet = _ALLOW if open_network else socket_type + _if(socket.SOCK_STREAM, tcp) + _REFUSE
    # Through Docker's or systemd's socket, a command could run anything outside the sandbox. Where Landlock cannot
    # guard those, the only Unix sockets are connected pairs.
    guards_unix = landlock_version >= landlock.NAMED_SOCKETS_VERSION
    rules = {
        "socket": _argument(0)
        + _if(socket.AF_UNIX, _ALLOW if guards_unix else _REFUSE)
        + _if_in((socket.AF_INET, socket.AF_INET6), internet)
        + _if(socket.AF_NETLINK, _argument(2) + _if(_NETLINK_ROUTE, _ALLOW) + _REFUSE)  # lists network interfaces
        + _REFUSE,
        "socketpair": _argument(0) + _unless(socket.AF_UNIX, _REFUSE),
    }
    if not guards_unix:
        rules["socketpair"] += socket_type + _if_in((socket.SOCK_STREAM, socket.SOCK_SEQPACKET), _ALLOW) + _REFUSE
    if not open_network:  # TCP Fast Open connects without calling `connect`
        for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            rules[name] = _argument(flags) + _if(_MSG_FASTOPEN, _fail(errno.EOPNOTSUPP), _IF_ANY_BIT)
    return rules


def _step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_true, skip_if_false, value)


def _argument(index: int, *, high: bool = False) -> Code:
    """Load the low or high 32 bits of an argument, for the tests that follow."""
    return [_step(_LOAD, _ARGUMENTS_OFFSET + 8 * index + (4 if high else 0))]


def _if(value: int, then: Code, test: int = _IF_EQUAL) -> Code:
    return [_step(test, value, skip_if_false=len(then)), *then]


def _if_in(values: Iterable[int], then: Code) -> Code:
    return [step for value in values for step in _if(value, then)]


def _unless(value: int, then: Code) -> Code:
    return [_step(_IF_EQUAL, value, skip_if_true=len(then)), *then]


def _fail(error: int) -> Code:
    return [_step(_RETURN, 0x00050000 | error)]


_ALLOW, _NOTIFY, _REFUSE = [_step(_RETURN, 0x7FFF0000)], [_step(_RETURN, 0x7FC00000)], _fail(errno.EACCES)
ALLOW_EVERYTHING = b"".join(_ALLOW)
