"""Programs that talk to other machines, or set up the network."""

import posixpath
import re
from collections.abc import Sequence

from core.guard.harms import Harm
from core.guard.programs.rules import HARMLESS, Operands, ProgramCall, ProgramRule, RuleTable, Subcommands, allow_only
from core.guard.programs.wrappers import Wrapper
from core.guard.words import UNKNOWN

_SAFE_METHODS = {"GET", "HEAD", "OPTIONS"}
_CURL_SENDS = (
    "-d --data --data-raw --data-binary --data-ascii --data-urlencode --json -F --form --form-string -T --upload-file"
)
_CURL_READS = "-b --cookie -H --header -E --cert --key --cacert"
_CURL_WRITES = "-o --output --output-dir -D --dump-header -c --cookie-jar --trace --trace-ascii --stderr"
_CURL_VALUES = """
    -X --request -A --user-agent -e --referer -m --max-time --connect-timeout -w --write-out -u --user -x --proxy
    --retry --retry-delay --resolve -r --range -C --continue-at --max-redirs --limit-rate --url --proto -K --config
"""


def _fetch(call: ProgramCall, addresses: Sequence[str], saved: Sequence[str]) -> str:
    for address in addresses:
        call.effects.fetch(address)
    for file in saved:
        call.effects.write(file)
        call.effects.download(file)
    return UNKNOWN


def _names_in(folders: Sequence[str], addresses: Sequence[str]) -> list[str]:
    names = [posixpath.basename(address.partition("?")[0]) or "index.html" for address in addresses]
    return [posixpath.join(folders[-1] if folders else ".", name) for name in names]


def _curl(call: ProgramCall) -> str:
    given = call.parse(f"{_CURL_SENDS} {_CURL_READS} {_CURL_WRITES} {_CURL_VALUES}")
    addresses, sent = [*given.operands, *given.values("--url")], given.values(_CURL_SENDS)
    for value in (*sent, *given.values(_CURL_READS)):
        if "@" in value or value.startswith(("/", "~", ".")):
            call.effects.read(value.rpartition("@")[2])
    is_query = given.has("-G --get") and not any("@" in value or UNKNOWN in value for value in sent)
    methods = {method.upper() for method in given.values("-X --request")}
    if (sent and not is_query) or methods - _SAFE_METHODS or given.has("-K --config -Q --quote"):
        call.flag(Harm.UPLOAD)
    if given.has("-n --netrc --netrc-file --netrc-optional"):
        call.flag(Harm.SECRET)
    kept = _names_in(given.values("--output-dir"), addresses) if given.has("-O --remote-name --remote-name-all") else []
    return _fetch(call, addresses, [*given.values(_CURL_WRITES), *kept])


def _wget(call: ProgramCall) -> str:
    writes = "-O --output-document -o --output-file -a --append-output"
    given = call.parse(f"{writes} -P --directory-prefix -T --timeout -t --tries -U --user-agent --header -i -e -l")
    if given.has_abbreviated("--post-data --post-file --body-data --body-file --method -e --execute"):
        call.flag(Harm.UPLOAD)
    for file in given.values("-i --input-file"):
        call.effects.read(file)
    kept = [] if given.has("-O --output-document --spider") else given.operands or [""]
    return _fetch(
        call, given.operands, [*given.values(writes), *_names_in(given.values("-P --directory-prefix"), kept)]
    )


def _httpie(call: ProgramCall) -> str:
    given = call.parse("-o --output -a --auth -p --print --timeout")
    operands = given.operands[1:] if "".join(given.operands[:1]).upper() in _SAFE_METHODS else given.operands
    is_plain = all(re.match(r"[\w-]+(==|:(?![=/]))", item) for item in operands[1:])
    if call.stdin is not None or not is_plain or given.has("-d --download --raw") or "".join(operands[:1]).isalpha():
        call.flag(Harm.UPLOAD)
    return _fetch(call, operands[:1], given.values("-o --output"))


def _probe(call: ProgramCall) -> str:
    """Even a name that is looked up can carry something away."""
    return _fetch(call, call.parse().operands, [])


_SHOWS = Subcommands({"show list ls sh get": HARMLESS}, Harm.NETWORK)

PROGRAMS: RuleTable = {
    "curl": _curl,
    "wget": _wget,
    "http https xh": _httpie,
    "ping ping6 dig nslookup host whois traceroute tracepath mtr drill ssh-keyscan": _probe,
    "nc ncat netcat": ProgramRule(values="-w", required_flags="-z", risky_flags="-e -c -l", harm=Harm.UPLOAD),
    "ssh": Wrapper(
        "-p -i -l -o -F -J -L -R -D -b -c -E",
        risky_flags="-L -R -D -A -F",
        skip_operands=1,
        via_shell=True,
        remote=True,
    ),
    "sftp ftp lftp tftp socat telnet mail mailx sendmail mutt msmtp swaks ssh-copy-id croc ngrok": Harm.UPLOAD,
    "netstat showmount iwgetid ipcalc nstat iftop nethogs vnstat": HARMLESS,
    "ss": ProgramRule(risky_flags="-K --kill", writes="-D", harm=Harm.KILL),
    "ip": Subcommands(
        {"a addr address l link r ro route n neigh neighbor rule maddr netns": _SHOWS, "monitor": HARMLESS},
        Harm.NETWORK,
        values="-family -netns",
    ),
    "ifconfig iwconfig": lambda call: call.flag(Harm.NETWORK) if len(call.words) > 1 else UNKNOWN,
    "route arp": ProgramRule(Operands.NONE, risky_flags="-d -s -f", harm=Harm.NETWORK),
    "ethtool": ProgramRule(allowed_flags="-i -S -k -g", harm=Harm.NETWORK),
    "resolvectl networkctl": allow_only("status query statistics list", Harm.NETWORK),
    "nmcli": Subcommands(
        {"g general d dev device c con connection": allow_only("status show", Harm.NETWORK)},
        Harm.NETWORK,
        values="-f --fields",
        risky_flags="-s --show-secrets",
    ),
    "tailscale": allow_only("status ip netcheck ping version", Harm.NETWORK),
    "ufw": allow_only("status show version", Harm.NETWORK),
    "nft": allow_only("list", Harm.NETWORK, risky_flags="-f --file -i"),
    "iptables ip6tables": ProgramRule(
        values="-t --table",
        required_flags="-L -S --list --list-rules",
        allowed_flags="-n -v -x -w --line-numbers",
        harm=Harm.NETWORK,
    ),
    "iptables-save ip6tables-save": ProgramRule(writes="-f --file"),
    "firewall-cmd": ProgramRule(
        allowed_flags="""--state --list-all --list-all-zones --list-ports --list-services --list-rich-rules --get-zones
        --zone
        --get-active-zones --get-default-zone --permanent""",
        harm=Harm.NETWORK,
    ),
    "fail2ban-client": allow_only("status ping version", Harm.NETWORK),
    "iptables-restore ip6tables-restore ipset pfctl tc wg wg-quick ifup ifdown netplan dhclient brctl": Harm.NETWORK,
}
