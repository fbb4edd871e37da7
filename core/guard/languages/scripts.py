"""One-liners in languages that the guard has no parser for.

With its strings set aside, a program may load only the listed modules and use none of the words by which its language
reaches outside. That is coarser than a parser, and errs towards asking.
"""

import re
from dataclasses import dataclass

from core.guard.effects import Effects
from core.guard.harms import Harm

MAX_SCRIPT_CHARS = 4000  # characters; these patterns suit one-liners, and slow down on more

_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_PATTERN = r"(?:^|(?<=[(,=~!&|;{])|(?<=if)|(?<=unless)|(?<=split)|(?<=\.\.))\s*/(?:\\.|[^/\\\n])+/"
_SUBSTITUTION = r"\b(?:s|tr|y)(?P<d>[/|#,!])(?:(?:\\.|(?!(?P=d))[^\\])*(?P=d)){2}(?![a-df-z]*e)"
_INTERPOLATES = re.compile(r"#\{|@\{|\$\{\\|\(\?\??\{")


@dataclass(frozen=True)
class Language:
    """In the patterns, a string of the program stands as `"N"`."""

    risky: str
    loads: str = ""  # its one group is a module's name
    modules: str = ""
    writes: str = ""  # its one group is the path
    text: str = f"{_STRING}|{_PATTERN}"


AWK = Language(
    risky=r"\bsystem\b|\|&?\s*getline|\bprintf?\b(?:\([^()]*\)|\|\||[^;}\n(|>])*(>|\|(?!\|))|@load|@include",
    writes=r'>>?\s*("\d+")(?=\s*[;}\n])',
)
JAVASCRIPT = Language(
    risky=r"""\b(require|import|eval|Function|constructor|Deno|Bun|binding|dlopen|kill|method|body|globalThis)\b|\bfs\s*\[
    |\b(rm|rmdir|unlink|rename|f?truncate|[lf]?chmod|[lf]?chown|symlink|cp|copyFile|writeFile|appendFile|mkdir|open)(Sync)?\b
    |createWriteStream|\)\s*\[\s*"\d+"\s*\]\s*\(""",
    loads=r"""\b(?:require|import)\s*\(\s*("\d+")\s*\)|\bimport\b[\w\s{},*]*("\d+")""",
    modules=r"(node:)?(fs(/promises)?|path|os|url|util|crypto|assert|zlib|readline|querystring|semver|js-yaml|yaml)|.*\.json",
    writes=r'\b(?:writeFile|appendFile|mkdir)(?:Sync)?\s*\(\s*("\d+")\s*[,)]',
)
PERL = Language(
    risky=r"""`|(?<![$@%])\b(system|exec|qx|eval|require|use|fork|kill|unlink|rmdir|rename|truncate|chmod|chown|symlink|link
    |mkdir|open|sysopen|syscall|socket|dbmopen)\b|\$\^I|\bdo\s*["$]|/[a-z]*ee""",
    loads=r"\buse\s+([\w:.]+)",
    modules=r"(strict|warnings|utf8|feature|v?5[\d.]*|POSIX|JSON|YAML|Encode"
    r"|(List|Scalar|Time|Text|Data|Digest|MIME|URI|JSON|Math)::\w+)(=.*| qw[(/][\w ]*[)/])?",
    text=f"{_SUBSTITUTION}|{_STRING}|{_PATTERN}",
)
RUBY = Language(
    risky=r"""`|%x|\b(system|exec|spawn|fork|\w*eval|(public_|__)?send\w*|require\w*|open|popen\w*|syscall|const_get|binding
    |FileUtils|Process|Kernel|Signal|delete|unlink|rmdir|rmtree|rename|truncate|chmod|chown|symlink|mkdir)\b
    |(?<![.\w])load\b|\b(File|IO)\s*(\.|::)\s*(new|\w*write)""",
    loads=r'\brequire\s*\(?\s*("\d+")',
    modules=r"json|yaml|csv|set|date|time|digest(/\w+)?|base64|securerandom|uri|erb|pp|bigdecimal",
    writes=r'\bFile\.write\s*\(?\s*("\d+")\s*,',
)
PHP = Language(
    risky=r"""`|\$\w+\s*\(|\b(system|\w*exec|passthru|popen|proc_\w+|eval|include\w*|require\w*|unlink|rmdir|rename|copy|chmod
    |chown|mkdir|symlink|touch|fopen|file_put_contents|posix_\w+|curl_\w+|mail|call_user_func\w*|PDO|mysqli\w*|pg_\w+
    |SQLite3|Redis|fsockopen|stream_\w+)\b|\b(array_(map|walk|filter|reduce)|u\w?sort)\b[^;]*"\d""",
    text=_STRING,
)
R = Language(
    risky=r"""\b(system2?|shell|pipe|eval|source|do\.call|unlink|file\.(remove|rename|copy|create)|\w*\.packages|install\w+
    |download\.file|Sys\.chmod|write\w*|save\w*|ggsave|sink|file|library|require|db[A-Z]\w+)\b|\w::""",
    loads=r'\b(?:library|require)\(([\w."]+)\)|\b([\w.]+)::',
    modules=r"stats|utils|tools|dplyr|tidyr|readr|ggplot2|data\.table|jsonlite|tidyverse|testthat|rmarkdown|knitr|lintr",
    writes=r'\bwrite[._]csv\([\w$.]+,\s*("\d+")',
    text=_STRING,
)
LUA = Language(
    risky=r"\b(execute|remove|rename|popen|open|output|require|dofile|load\w*|_G)\b|\b(os|io)\s*\[", text=_STRING
)


def analyze(language: Language, source: str, effects: Effects) -> None:
    if len(source) > MAX_SCRIPT_CHARS:
        effects.flag_opaque(Harm.UNPARSED)
        return
    strings: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        if found[0][0] != "'" and _INTERPOLATES.search(found[0]):
            return found[0]
        strings.append(found[0][1:-1] if found[0][0] in "'\"" else "")
        return f'"{len(strings) - 1}"'

    def named(found: re.Match[str]) -> str:
        name = next(filter(None, found.groups()))
        number = name.strip('"')
        return strings[int(number)] if name != number and number.isdigit() and int(number) < len(strings) else name

    def load(found: re.Match[str]) -> str:
        check_module(language, named(found), effects)
        return " "

    def write(found: re.Match[str]) -> str:
        effects.write(named(found))
        return " "

    code = re.sub(language.text, set_aside, source, flags=re.DOTALL)
    if language.loads:
        code = re.sub(language.loads, load, code)
    if language.writes:
        code = re.sub(language.writes, write, code)
    if risky := re.search(language.risky, code, re.VERBOSE):
        effects.flag_opaque(Harm.UNKNOWN, risky[0].split()[0])
    effects.read_only &= language is AWK
    _check_strings(source, strings, effects)


def check_module(language: Language, name: str, effects: Effects) -> None:
    if not re.fullmatch(language.modules, name):
        effects.flag(Harm.UNKNOWN, name)


def _check_strings(source: str, strings: list[str], effects: Effects) -> None:
    """Any string may be a file that is read, an address that is fetched or the name of a variable."""
    if re.search(r"\b(env|ENV|ENVIRON|getenv)\b", source):
        effects.read_environment = True
        for name in re.findall(r"[A-Z][A-Z_\d]+", source):
            effects.read_variable(name)
    for string in strings:
        if "://" in string:
            effects.fetch(string)
        elif re.fullmatch(r"[\w~/.-]*[/.][\w~/.-]*\w", string):
            effects.read(f"~{string}" if string.startswith("/.") else string)
