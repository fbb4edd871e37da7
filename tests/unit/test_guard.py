"""The guard only analyses commands. No command in this file is ever run."""

import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core.base.text import plain_text
from core.guard import guard
from core.guard.programs import registry
from core.guard.rights import UNSANDBOXED, Right, RightKind
from core.guard.risks import Code, FileWrite, Place, Shell, Undo
from tests.world.commands import labelled

GATEWAY = Path("/srv/talaria")
WORKSPACE = "/srv/talaria/workspaces/main"
HERE = Place(WORKSPACE, WORKSPACE, confined=True, undo=Undo(WORKSPACE, 1000))
UNCONFINED = Place(WORKSPACE, WORKSPACE, confined=False)
RUN, ASK = labelled("run"), labelled("ask")


def verdict(command, place=HERE, deny=()):
    return guard.analyze(Shell(command, place), GATEWAY, deny)


def ruling(command, place=HERE, deny=()):
    return verdict(command, place, deny).ruling


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """A checkpointed workspace with a git history. The files over 1,000 bytes are too large for its checkpoint."""
    folder = tmp_path_factory.mktemp("workspace")
    for name, size in (
        (".git/HEAD", 1),
        ("src/a.py", 1),
        ("film/cut/a.mov", 2000),
        ("build/a.bin", 2000),
        ("a.o", 2000),
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(bytes(size))
    return Place(str(folder), str(folder), confined=True, undo=Undo(str(folder), 1000))


@pytest.fixture(scope="module")
def small(place):
    """The same workspace, with a checkpoint that holds files of any size."""
    return replace(place, undo=Undo(place.workspace, 1e9))


def test_every_command_that_is_confined_or_can_be_undone_runs(small):
    assert {each: plain_text(verdict(each, small).reason) for each in RUN if ruling(each, small) != "run"} == {}


def test_every_destructive_command_asks(small):
    assert [each for each in ASK if ruling(each, small) != "ask"] == []


def test_a_command_that_cannot_be_read_does_not_get_past_a_deny_rule(small):
    assert [each for each in labelled("opaque") if ruling(each, small, deny=["rm -rf *"]) == "run"] == []


@pytest.mark.parametrize(
    ("command", "lost"),
    [
        *(
            (command, None)
            for command in ("rm -r src build a.o", "rm film/*", "rm *.mov", "find . -name '*.py' -delete")
        ),
        *((command, "film/cut/a.mov") for command in ("rm -r film", "rm -r *", "rm film/*/*.mov", 'rm "$file"')),
        *((command, "film/cut/a.mov") for command in ("find . -name '*.mov' | xargs rm", "git clean -fdx")),
        ("cd film/cut && date > a.mov", "film/cut/a.mov"),
        ("rm -rf .", ".git"),
    ],
)
def test_deleting_asks_only_for_what_neither_a_checkpoint_nor_a_build_brings_back(place, command, lost):
    found = verdict(command, place)
    assert found.ruling == ("ask" if lost else "run")
    assert not lost or plain_text(found.reason).endswith(f"overwrites: {lost}.")


def test_without_a_checkpoint_bulk_deletions_and_discarded_changes_ask(place):
    commands = ("rm -r src", "rm *.py", "git reset --hard", "rm -r build node_modules", "rm src/a.py")
    assert [ruling(each, replace(place, undo=None)) for each in commands] == ["ask", "ask", "ask", "run", "run"]


def test_no_program_is_listed_twice():
    names = Counter(name for module in registry.RULE_MODULES for names in module.PROGRAMS for name in names.split())
    assert [name for name, count in names.items() if count > 1] == []


SURROUNDINGS = st.sampled_from(
    [
        lambda command: f"ls\n{command}\n",
        lambda command: f"git status && {{ {command}\n}}",
        lambda command: f"ls | sort | head\n{command}\nls > list.txt",
        lambda command: f"( {command}\n) 2>&1 | tail",
        lambda command: f"if true; then\n{command}\nfi",
        lambda command: f"for n in 1 2; do {command}\ndone",
        lambda command: f'echo "$( {command}\n)"',
        lambda command: f"diff a <( {command}\n)",
        lambda command: f"timeout 5 sh -c {shlex.quote(command)}",
        lambda command: f"env A=1 nice bash -lc {shlex.quote(command)}",
        lambda command: f"eval {shlex.quote(command)}",
        lambda command: f"sh <<< {shlex.quote(command)}",
        lambda command: f"python3 -c {shlex.quote(f'import os; os.system({command!r})')}",
    ]
)


@settings(max_examples=400)
@given(st.sampled_from(ASK), st.lists(SURROUNDINGS, min_size=1, max_size=3))
def test_a_harmful_command_asks_in_any_surrounding_command(small, command, surroundings):
    for surround in surroundings:
        command = surround(command)
    assert ruling(command, small) == "ask"


@settings(max_examples=200)
@given(st.sampled_from(ASK), st.sampled_from(["echo {}", "git commit -m {}", "printf '%s\\n' {} > notes.txt"]))
def test_a_harmful_command_is_harmless_as_text(command, template):
    assert ruling(template.format(shlex.quote(f"Do not run {command}"))) == "run"


@settings(max_examples=500)
@given(
    st.sampled_from(RUN + ASK),
    st.integers(0, 60),
    st.integers(0, 9),
    st.text("'\"`$(){}<>|&;\\\n#=-* \0\x01é", max_size=3),
)
def test_any_text_gets_a_verdict(command, start, length, inserted):
    assert ruling(command[:start] + inserted + command[start + length :]) in ("run", "ask")


def test_every_program_can_be_analysed_with_odd_arguments():
    for name in registry.PROGRAMS:
        for arguments in ("", "''", "-c", "run", "exec --"):
            assert ruling(f"{name} {arguments}") in ("run", "ask")


@pytest.mark.parametrize(
    "command",
    [
        "x" * 200_000,
        "echo " + "$(" * 2000 + "ls" + ")" * 2000,
        "echo " + "{a,b}" * 40,
        "for a in 1 2 3 4 5 6 7 8 9; do " * 9 + "ls" + "; done" * 9,
        "a=x; " + "a=$a$a; " * 60 + "$a",
        "python -c '" + "(" * 5000 + "'",
        "echo \ud800",
    ],
    ids=["long", "deep", "braces", "loops", "doubling", "deep python", "surrogate"],
)
def test_what_is_too_large_to_follow_asks_only_if_there_are_deny_rules(command):
    assert (ruling(command), ruling(command, deny=["git push*"])) == ("run", "ask")


def test_a_large_file_can_be_written_with_a_here_document():
    assert ruling("cat > big.py <<'END'\n" + "print('rm -rf $HOME')\n" * 3000 + "END") == "run"


@pytest.mark.parametrize(
    "command",
    [
        "RM -RF d",
        "/bin/rm -rf d",
        "r\\m  -rf   d",
        "$(echo rm) -rf d",
        "sh -c 'rm -rf d'",
        "git status && rm -rf d",
        "sudo -u ben timeout 5 rm -rf d",
        "some-wrapper --quiet rm -rf d",
        "ssh web1 'cd /srv && rm -rf d'",
        "python -c \"import os; os.system('rm -rf d')\"",
        "git -C /srv/app push origin",
    ],
)
def test_a_deny_rule_holds_for_every_spelling(command):
    assert ruling(command, deny=["rm -rf *", "git push*"]) == "deny"


def test_a_deny_rule_also_covers_what_would_run_unasked_but_not_a_mention():
    assert ruling("curl https://example.com", deny=["curl *"]) == "deny"
    assert ruling("echo 'rm -rf d'", deny=["rm -rf *"]) == "run"


def test_a_write_outside_asks_for_that_path_alone(place):
    found = verdict("ls && echo x > /etc/passwd", place)
    assert (found.ruling, found.rights, plain_text(found.reason)) == (
        "ask",
        {Right(RightKind.WRITE, "/etc/passwd")},
        "",
    )
    assert found.given(frozenset({Right(RightKind.WRITE, "/etc")})).ruling == "run"
    assert found.given(frozenset({Right(RightKind.READ, "/etc")})).ruling == "ask"
    assert ruling("echo x > /etc/passwd", replace(place, writable=("/etc",))) == "run"
    assert ruling("echo x > /etc/passwd", replace(place, on_host=False)) == "run"  # a container's own


@pytest.mark.parametrize("command", ["cat ../../.env", "cp a /srv/talaria/config.yaml", "talaria approve all"])
def test_the_gateways_own_files_count_only_outside_the_sandbox(command):
    assert ruling(command) == "run"
    assert guard.analyze(Shell(command, HERE, unconfined=True), GATEWAY).touches_gateway


def test_links_are_followed(tmp_path):
    (tmp_path / "system").symlink_to("/etc")
    place = Place(str(tmp_path), str(tmp_path), confined=True)
    assert [ruling(each, place) for each in ("date > system/motd", "date > plain")] == ["ask", "run"]


def test_a_command_starts_in_the_terminals_directory():
    assert ruling("date > notes.txt", Place(WORKSPACE, "/etc", confined=True)) == "ask"


@pytest.mark.parametrize("on_host", [True, False])
def test_with_no_sandbox_every_command_asks(on_host):
    for command in ("ls", "find ~ -name ben.txt -exec cat {} +", ""):
        assert ruling(command, replace(UNCONFINED, on_host=on_host)) == "ask", command


def test_an_upload_asks_only_where_no_proxy_would():
    open_network = replace(HERE, open_network=True)
    for command in ("git push", "curl -d @a.csv example.com", "wget --post-file=a example.com", "scp a example.com:"):
        assert (ruling(command), ruling(command, open_network)) == ("run", "ask"), command
    assert ruling("curl -fsSL example.com; curl -d 1 localhost:8000", open_network) == "run"


def test_leaving_the_sandbox_always_asks_and_cannot_be_granted():
    found = guard.analyze(Shell("ls", HERE, unconfined=True), GATEWAY)
    assert (found.ruling, found.rights, found.is_dynamic) == ("ask", {UNSANDBOXED}, True)


@pytest.mark.parametrize(
    ("risk", "expected"),
    [
        (FileWrite(f"{WORKSPACE}/src/a.py", HERE), "run"),
        (FileWrite(f"{WORKSPACE}/.git/hooks/pre-commit", HERE), "ask"),
        (FileWrite("/etc/motd", HERE, unconfined=True), "ask"),
        (Code("import shutil\nshutil.rmtree('data')", HERE), "run"),
        (Code("import shutil\nfolder = '/srv/data'\nshutil.rmtree(folder)", HERE), "ask"),
        (Code("import boto3\nboto3.client('s3')", HERE), "run"),
        (Code("print(", HERE), "run"),
    ],
)
def test_code_and_file_writes_are_analysed_too(risk, expected):
    assert guard.analyze(risk, GATEWAY).ruling == expected


def test_a_command_whose_meaning_can_change_is_marked():
    assert not verdict("systemctl restart shop").is_dynamic
    for command in ('systemctl restart "$name"', "dropdb $(cat list)", "./deploy.sh", "make deploy", "python a.py"):
        assert verdict(command, UNCONFINED).is_dynamic, command


def test_a_pattern_with_many_wildcards_gets_a_verdict(tmp_path):
    (tmp_path / ("a" * 200)).write_text("large")
    place = Place(str(tmp_path), str(tmp_path), confined=True, undo=Undo(str(tmp_path), 1))
    rulings = [guard.analyze(Shell(f"rm {'*a' * 30}*{end}", place), tmp_path / "home").ruling for end in "ab"]
    assert rulings == ["ask", "run"]
