"""Programs that read, search and rewrite text."""

import re

from core.guard.credentials import searches_for_credentials
from core.guard.harms import Harm
from core.guard.languages import scripts
from core.guard.programs.files import paths_under
from core.guard.programs.rules import (
    HARMLESS,
    READS_FILES,
    Operands,
    ParsedArguments,
    ProgramCall,
    ProgramRule,
    RuleTable,
    Subcommands,
)
from core.guard.words import ANY_NAME, UNKNOWN

_SEARCH_VALUES = """
    -e --regexp -f --file -A -B -C -m -g --glob --iglob --include --exclude --exclude-dir --type --type-not
    --max-count --context --after-context --before-context --max-depth --replace
"""
# Everything in a sed script that is text and not a command: substitutions, addresses, inserted lines and labels.
_SED_TEXT = re.compile(
    r"""
    [sy](?P<d>[^\w\s\\])(?:\\.|(?!(?P=d))[^\\])*(?P=d)(?:\\.|(?!(?P=d))[^\\])*(?P=d)
    | /(?:\\.|[^\\/])*/ | \\(?P<a>\W)(?:\\.|(?!(?P=a))[^\\])*(?P=a) | [aic\#](?:\\.|[^\\\n])* | [:btT][^;\n]*
    """,
    re.VERBOSE | re.DOTALL,
)


def _program_and_files(given: ParsedArguments, flags: str, file_flags: str) -> tuple[list[str], list[str]]:
    """The first operand is the pattern or program, unless a flag has given it."""
    if given.has(f"{flags} {file_flags}"):
        return given.values(flags), given.operands
    return given.operands[:1], given.operands[1:]


def search(call: ProgramCall) -> str:
    effects, given = call.effects, call.parse(_SEARCH_VALUES + ("-t -T -r" if call.name == "rg" else ""))
    patterns, files = _program_and_files(given, "-e --regexp", "-f --file --files")
    if given.has("--pre --hostname-bin --pager -O --open-files-in-pager"):
        call.flag(Harm.UNKNOWN)
    if given.has("--files"):
        return paths_under(files)
    filters_input = call.stdin is not None and not files and not given.has("-r -R --recursive")
    files = files or ([] if filters_input else ["."])
    globs = [glob for glob in given.values("--include -g --glob --iglob") if not glob.startswith("!")]
    for file in (*files, *globs, *given.values("-f --file")):
        effects.read(file)
    elsewhere = [
        file
        for file in files
        if not effects.is_in_writable_zone(file) and not re.search(r"log|/usr/|/pam\.d|\.defs$|_config$", file)
    ]
    if any(map(searches_for_credentials, patterns)) and (elsewhere or (filters_input and effects.read_environment)):
        call.flag(Harm.SECRET)
    if given.has("-l -L --files-with-matches --files-without-match"):
        return paths_under(files)
    return (call.stdin or "") if filters_input and not given.has("-o --only-matching") else UNKNOWN


def _sed(call: ProgramCall) -> str:
    given = call.parse("-e --expression -f --file -l")
    if "" in given.operands[:1]:  # the empty suffix that BSD's `-i` takes
        given.operands.pop(0)
    programs, files = _program_and_files(given, "-e --expression", "-f --file")
    script = "\n".join(programs)
    if (
        given.has("-f --file")
        or len(script) > scripts.MAX_SCRIPT_CHARS
        or re.search("[ewWrR]", _SED_TEXT.sub("", script))
    ):
        call.flag(Harm.UNKNOWN)
    return _filter(call, files, in_place=given.has_abbreviated("-i -I --in-place"))


def _awk(call: ProgramCall) -> str:
    given = call.parse("-F -v -f -i -e --file --field-separator --assign --include --source")
    programs, files = _program_and_files(given, "-e --source", "-f --file")
    for program in programs:
        scripts.analyze(scripts.AWK, program, call.effects)
    for file in given.values("-f --file"):
        call.effects.execute(file)
    return _filter(call, files, in_place=given.has("-i --include"))


def _query(call: ProgramCall) -> str:
    """`jq` and similar programs."""
    given = call.parse("-f --from-file --indent -o -p --arg --argjson")
    operands = given.operands[1:] if given.operands[:1] in (["e"], ["eval"]) else given.operands
    if any(re.search(r"\$ENV\b|(?<![.\w])env\b", word) for word in operands[:1]):
        call.effects.read_environment = True
    files = [name for name in operands[1:] if not re.match(r"\.\w+(\.|\[| |$)", name) or name.startswith(".env")]
    return _filter(call, files, in_place=given.has("-i --inplace --in-place"))


def _replace(call: ProgramCall) -> str:
    given = call.parse("-f --flags -n")
    return _filter(call, given.operands[2:], in_place=not given.has("-p --preview"))


def _filter(call: ProgramCall, files: list[str], *, in_place: bool) -> str:
    for file in files:
        (call.effects.write if in_place else call.effects.read)(file)
    return UNKNOWN


def _date(call: ProgramCall) -> str:
    given = call.parse("-d --date -r --reference -f -v", "-Iseconds -Iminutes -Ihours -Ins")
    if given.has_abbreviated("-s --set") or any(not operand.startswith("+") for operand in given.operands):
        call.flag(Harm.SYSTEM)
    return ANY_NAME


def _miller(call: ProgramCall) -> str:
    if any(re.search(r"\b(system|exec|tee|split)\b|>\s*\"", word) for word in call.words):
        call.flag(Harm.UNKNOWN)
    return ProgramRule(Operands.READ, in_place_flags="-I")(call)


_OPENSSL_FILES = ProgramRule(reads="-in -inkey -key -signkey -CAkey -CAfile", writes="-out -keyout")

PROGRAMS: RuleTable = {
    "cat tac": ProgramRule(Operands.READ, prints=None),
    "head tail": ProgramRule(Operands.READ, values="-n -c --lines --bytes", prints=None),
    "sort shuf": ProgramRule(
        Operands.READ, values="-k -t", writes="-o --output", risky_flags="--compress-program", prints=None
    ),
    "uniq": ProgramRule(Operands.IN_OUT, values="-f -s -w", prints=None),
    "cut paste column join fold fmt nl pr expand unexpand": ProgramRule(Operands.READ, values="-d -f"),
    """less more bat batcat zcat zless bzcat xzcat zstdcat lz4cat rev comm tsort diff diff3 sdiff colordiff zdiff cmp
    delta difft diffstat strings od hexdump base64 base32 look glow gron htmlq pup xpath datamash pv ts
    csvlook csvstat csvcut csvgrep csvsort csvjoin csvjson csvformat csvstack in2csv cloc tokei scc sloccount
    nm objdump readelf size ldd otool c++filt addr2line javap aspell codespell vale diff-so-fancy""": READS_FILES,
    "wc md5sum md5 sha1sum sha224sum sha256sum sha384sum sha512sum shasum b2sum cksum sum": HARMLESS,
    "tr bc factor numfmt cal ncal envsubst figlet": HARMLESS,
    "seq uuidgen": ProgramRule(prints=ANY_NAME),
    "xxd": ProgramRule(Operands.IN_OUT, values="-l -s -c -g"),
    "iconv xsv qsv csvtk xmllint xsltproc tidy": ProgramRule(Operands.READ, writes="-o --output"),
    "exiftool": ProgramRule(Operands.READ, in_place_flags="-all -overwrite_original"),
    "grep egrep fgrep zgrep bzgrep xzgrep rg ag ack ugrep": search,
    "sed gsed": _sed,
    "awk gawk mawk nawk": _awk,
    "jq yq xq tomlq gojq jaq": _query,
    "sd": _replace,
    "mlr": _miller,
    "date": _date,
    "openssl": Subcommands(
        {
            "version list ciphers rand s_client verify speed prime": ProgramRule(writes="-out"),
            "x509 crl req genrsa genpkey": _OPENSSL_FILES,
            "dgst sha* md5": ProgramRule(reads="-sign", writes="-out"),
            "base64": _OPENSSL_FILES,
        },
        Harm.SECRET,
    ),
    "gpg gpg2": ProgramRule(required_flags="--verify --list-keys -k --fingerprint --show-keys", harm=Harm.SECRET),
    "ssh-keygen": ProgramRule(required_flags="-l -F", harm=Harm.SECRET),
    "ssh-add": ProgramRule(required_flags="-l -L", harm=Harm.SECRET),
    "pass gopass op bw vault sops age security secret-tool keyring keyctl ansible-vault doppler": Harm.SECRET,
}
