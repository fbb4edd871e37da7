"""The file tools on documents and on text in any encoding, and the limits that the parsers run under."""

import re

import pytest

from core.base.errors import UserError
from core.parsers import encodings, parsers
from tests.world.media import document, picture
from tests.world.shortcuts import put
from tests.world.tool_rig import SECRET, ToolRig

GERMAN = "Name;Preis\nMüller;12 €\nMöller;9 €\n"
TEXTS = [
    (GERMAN, "cp1252"),
    (GERMAN, "utf-8-sig"),
    (GERMAN, "utf-16"),
    ("品名,数量\n绿茶,12\n", "gb18030"),
    ("名前,数量\n緑茶,12\n", "cp932"),
    ("Имя;Цена\nЧай;12\n", "cp1251"),
]


@pytest.fixture
async def rig(tmp_path):
    async with ToolRig(tmp_path) as rig:
        yield rig


async def read(rig, name, content, **options):
    put(rig.workspace / name, content)
    return await (await rig.agent()).call("read_file", path=name, **options)


@pytest.mark.parametrize("extension", ["pdf", "docx", "doc", "odt", "rtf", "epub", "pptx", "odp"])
async def test_a_document_is_read_whatever_its_name(rig, extension):
    text = await read(rig, "download", document(f"contract.{extension}"))
    assert "to the café every Tuesday" in text and re.search(r"\| ?Rye ?\| ?31.50 € ?\|", text)


@pytest.mark.parametrize("extension", ["xlsx", "xls", "ods"])
async def test_a_spreadsheet_is_read_in_pages(rig, extension):
    text = await read(rig, f"orders.{extension}", document(f"orders.{extension}"), offset=3, limit=1)
    assert text == "3|| Bäckerei Süd | Rye | 12 | 31.5 | 2026-03-14 |\n[more from offset 4]"


@pytest.mark.parametrize("extension", ["xlsx", "xlsb", "xls", "ods"])
async def test_what_a_spreadsheet_hides_is_read_too(rig, extension):
    text = await read(rig, f"stock.{extension}", document(f"filtered.{extension}"))
    assert "| Spelt | top |" in text and '| Rye hidden="1" | low |' in text and "Emmer" in text


async def test_a_notebook_is_read_with_its_output_and_plain_text_cannot_replace_it(rig):
    text = await read(rig, "a.ipynb", document("contract.ipynb"))
    assert re.search(r"\[cell 2: code]\n\d+\|print\(6 \* 7\)\n\d+\|\[output]\n\d+\|42$", text)
    with pytest.raises(UserError, match="plain text would destroy"):
        await (await rig.agent()).call("write_file", path="a.ipynb", content=text)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(document("locked.pdf"), "cannot be read as a document: PDF is encrypted", id="locked"),
        pytest.param(document("contract.docx")[:3000], "cannot be read as a document: \\w+", id="cut"),
        pytest.param(picture("cat"), "image/png, not text. Use vision_analyze", id="image"),
    ],
)
async def test_a_file_that_cannot_be_read_says_why(rig, content, cause):
    with pytest.raises(UserError, match=cause):
        await read(rig, "file", content)


@pytest.mark.parametrize(("text", "encoding"), TEXTS)
async def test_text_is_read_and_patched_in_its_own_encoding(rig, text, encoding):
    shown = await read(rig, "a.csv", text.encode(encoding))
    assert re.findall(r"^\d+\|(.*)", shown, re.MULTILINE) == text.splitlines()
    line = text.splitlines()[1]
    await (await rig.agent()).call("patch", path="a.csv", old_string=line, new_string=f"{line}\n{line}")
    assert (rig.workspace / "a.csv").read_bytes() == text.replace(line, f"{line}\n{line}").encode(encoding)


@pytest.mark.parametrize(("text", "encoding"), [*TEXTS, ("绿茶", "utf-8")])
@pytest.mark.parametrize("ascii_bytes", [0, 1, 2, 1_000_001])
def test_a_large_files_encoding_is_found_wherever_its_letters_begin(text, encoding, ascii_bytes):
    whole = ("a line\n" * 200_000)[:ascii_bytes] + text * (300_000 // len(text))
    assert encodings.decode(whole.encode(encoding)) == whole


async def test_an_export_with_carriage_returns_or_a_stray_nul_is_text(rig):
    assert await read(rig, "a.csv", b"Flour,Sacks\rRye\0,12\rSpelt,9\r") == "1|Flour,Sacks\n2|Rye\0,12\n3|Spelt,9"
    await (await rig.agent()).call("patch", path="a.csv", old_string="12\nSpelt", new_string="13\nOats")
    assert (rig.workspace / "a.csv").read_bytes() == b"Flour,Sacks\rRye\0,13\rOats,9\r"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
async def test_a_large_text_is_read_in_pages(rig, encoding):
    content = ("plain;1\n" * 130_000 + GERMAN).encode(encoding)
    assert (await read(rig, "a.csv", content, offset=130_001)).startswith("130001|Name;Preis\n130002|Müller;12 €\n")


async def test_an_edit_that_would_damage_a_file_is_refused(rig):
    agent = await rig.agent()
    for content, tool, arguments, cause in (
        (GERMAN.encode("cp1252"), "patch", {"old_string": "Name", "new_string": "名前"}, "cannot be saved so"),
        (document("contract.docx"), "patch", {"old_string": "word/", "new_string": "x/"}, "is a document"),
        (document("contract.docx"), "write_file", {"content": "# Contract"}, "plain text would destroy"),
        (
            secret := f"KEY={SECRET}\n".encode("utf-16"),
            "write_file",
            {"content": await read(rig, "k", secret)},
            "secret",
        ),
    ):
        file = put(rig.workspace / "a.docx", content)
        with pytest.raises(UserError, match=cause):
            await agent.call(tool, path="a.docx", **arguments)
        assert file.read_bytes() == content


@pytest.mark.needs("landlock")
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import sys; print(open(sys.argv[1]).read())", "Permission denied"),
        ("bytearray(2**31)", "over 1024 MB of memory"),
        ("print('a' * 21_000_000)", "over 20 MB"),
        ("import time; time.sleep(60)", "over 1 s"),
    ],
)
async def test_a_parser_is_confined_and_limited(rig, tmp_path, monkeypatch, source, cause):
    monkeypatch.setattr(parsers, "PROGRAMS", put(tmp_path / "programs/faulty.py", source).parent)
    if "sleep" in source:
        monkeypatch.setattr(parsers, "MAX_SECONDS", 1)
    with pytest.raises(UserError, match=cause):
        await rig.services.get(parsers.Parsers).run("ana", "faulty", b"", str(put(rig.workspace / "note", "private")))
