"""Programs that read, search and rewrite text."""

import re

from core.approvals.credentials import seeks_credentials
from core.approvals.harms import Harm
from core.approvals.languages import scripts
from core.approvals.programs.files import found_under
from core.approvals.programs.rules import LOOKS, READS, Arguments, Call, Operands, Table, Usage, Verbs
from core.approvals.words import NAME, UNKNOWN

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


def _program_and_files(given: Arguments, flags: str, file_flags: str) -> tuple[list[str], list[str]]:
    """The first operand is the pattern or program, unless a flag has given it."""
    if given.has(f"{flags} {file_flags}"):
        return given.values(flags), given.operands
    return given.operands[:1], given.operands[1:]


def search(call: Call) -> str:
    effects, given = call.effects, call.parse(_SEARCH_VALUES + ("-t -T -r" if call.name == "rg" else ""))
    patterns, files = _program_and_files(given, "-e --regexp", "-f --file --files")
    if given.has("--pre --hostname-bin --pager -O --open-files-in-pager"):
        call.flag(Harm.UNKNOWN)
    if given.has("--files"):
        return found_under(files)
    filters_input = call.stdin is not None and not files and not given.has("-r -R --recursive")
    files = files or ([] if filters_input else ["."])
    globs = [glob for glob in given.values("--include -g --glob --iglob") if not glob.startswith("!")]
    for file in (*files, *globs, *given.values("-f --file")):
        effects.read(file)
    elsewhere = [
        file
        for file in files
        if not effects.is_ours(file) and not re.search(r"log|/usr/|/pam\.d|\.defs$|_config$", file)
    ]
    if any(map(seeks_credentials, patterns)) and (elsewhere or (filters_input and effects.saw_environment)):
        call.flag(Harm.SECRET)
    if given.has("-l -L --files-with-matches --files-without-match"):
        return found_under(files)
    return (call.stdin or "") if filters_input and not given.has("-o --only-matching") else UNKNOWN


def _sed(call: Call) -> str:
    given = call.parse("-e --expression -f --file -l")
    if "" in given.operands[:1]:  # the empty suffix that BSD's `-i` takes
        given.operands.pop(0)
    programs, files = _program_and_files(given, "-e --expression", "-f --file")
    script = "\n".join(programs)
    if given.has("-f --file") or len(script) > scripts.LONGEST or re.search("[ewWrR]", _SED_TEXT.sub("", script)):
        call.flag(Harm.UNKNOWN)
    return _filter(call, files, in_place=given.may_have("-i -I --in-place"))


def _awk(call: Call) -> str:
    given = call.parse("-F -v -f -i -e --file --field-separator --assign --include --source")
    programs, files = _program_and_files(given, "-e --source", "-f --file")
    for program in programs:
        scripts.judge(scripts.AWK, program, call.effects)
    for file in given.values("-f --file"):
        call.effects.execute(file)
    return _filter(call, files, in_place=given.has("-i --include"))


def _query(call: Call) -> str:
    """`jq` and its kin."""
    given = call.parse("-f --from-file --indent -o -p --arg --argjson")
    operands = given.operands[1:] if given.operands[:1] in (["e"], ["eval"]) else given.operands
    if any(re.search(r"\$ENV\b|(?<![.\w])env\b", word) for word in operands[:1]):
        call.effects.saw_environment = True
    files = [name for name in operands[1:] if not re.match(r"\.\w+(\.|\[| |$)", name) or name.startswith(".env")]
    return _filter(call, files, in_place=given.has("-i --inplace --in-place"))


def _replace(call: Call) -> str:
    given = call.parse("-f --flags -n")
    return _filter(call, given.operands[2:], in_place=not given.has("-p --preview"))


def _filter(call: Call, files: list[str], *, in_place: bool) -> str:
    for file in files:
        (call.effects.write if in_place else call.effects.read)(file)
    return UNKNOWN


def _date(call: Call) -> str:
    given = call.parse("-d --date -r --reference -f -v", "-Iseconds -Iminutes -Ihours -Ins")
    if given.may_have("-s --set") or any(not operand.startswith("+") for operand in given.operands):
        call.flag(Harm.SYSTEM)
    return NAME


def _miller(call: Call) -> str:
    if any(re.search(r"\b(system|exec|tee|split)\b|>\s*\"", word) for word in call.words):
        call.flag(Harm.UNKNOWN)
    return Usage(Operands.READ, edits="-I")(call)


_OPENSSL_FILES = Usage(reads="-in -inkey -key -signkey -CAkey -CAfile", writes="-out -keyout")

PROGRAMS: Table = {
    "cat tac": Usage(Operands.READ, prints=None),
    "head tail": Usage(Operands.READ, values="-n -c --lines --bytes", prints=None),
    "sort shuf": Usage(Operands.READ, values="-k -t", writes="-o --output", asks="--compress-program", prints=None),
    "uniq": Usage(Operands.IN_OUT, values="-f -s -w", prints=None),
    "cut paste column join fold fmt nl pr expand unexpand": Usage(Operands.READ, values="-d -f"),
    """less more bat batcat zcat zless bzcat xzcat zstdcat lz4cat rev comm tsort diff diff3 sdiff colordiff zdiff cmp
    delta difft diffstat strings od hexdump base64 base32 look glow gron htmlq pup xpath datamash pv ts
    csvlook csvstat csvcut csvgrep csvsort csvjoin csvjson csvformat csvstack in2csv cloc tokei scc sloccount
    nm objdump readelf size ldd otool c++filt addr2line javap aspell codespell vale diff-so-fancy""": READS,
    "wc md5sum md5 sha1sum sha224sum sha256sum sha384sum sha512sum shasum b2sum cksum sum": LOOKS,
    "tr bc factor numfmt cal ncal envsubst figlet": LOOKS,
    "seq uuidgen": Usage(prints=NAME),
    "xxd": Usage(Operands.IN_OUT, values="-l -s -c -g"),
    "iconv xsv qsv csvtk xmllint xsltproc tidy": Usage(Operands.READ, writes="-o --output"),
    "exiftool": Usage(Operands.READ, edits="-all -overwrite_original"),
    "grep egrep fgrep zgrep bzgrep xzgrep rg ag ack ugrep": search,
    "sed gsed": _sed,
    "awk gawk mawk nawk": _awk,
    "jq yq xq tomlq gojq jaq": _query,
    "sd": _replace,
    "mlr": _miller,
    "date": _date,
    "openssl": Verbs(
        {
            "version list ciphers rand s_client verify speed prime": Usage(writes="-out"),
            "x509 crl req genrsa genpkey": _OPENSSL_FILES,
            "dgst sha* md5": Usage(reads="-sign", writes="-out"),
            "base64": _OPENSSL_FILES,
        },
        Harm.SECRET,
    ),
    "gpg gpg2": Usage(needs="--verify --list-keys -k --fingerprint --show-keys", harm=Harm.SECRET),
    "ssh-keygen": Usage(needs="-l -F", harm=Harm.SECRET),
    "ssh-add": Usage(needs="-l -L", harm=Harm.SECRET),
    "pass gopass op bw vault sops age security secret-tool keyring keyctl ansible-vault doppler": Harm.SECRET,
}
