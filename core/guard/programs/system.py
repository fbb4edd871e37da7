"""Programs that inspect or change the machine."""

from core.guard.harms import Harm
from core.guard.programs.rules import HARMLESS, Operands, ProgramCall, ProgramRule, RuleTable, Subcommands, allow_only
from core.guard.words import ANY_NAME, UNKNOWN


def _ps(call: ProgramCall) -> str:
    letters = call.words[0] if call.words and call.words[0].isalpha() else ""
    return call.flag(Harm.SECRET) if "e" in letters else UNKNOWN  # BSD's `e` prints each process's environment


def _kill(call: ProgramCall) -> str:
    only_asks = call.words[:1] in (["-0"], ["-l"], ["-L"]) and not any(word[:1] == "-" for word in call.words[1:])
    return UNKNOWN if only_asks else call.flag(Harm.KILL)


def _service(call: ProgramCall) -> str:
    return (
        UNKNOWN
        if list(call.words[1:]) == ["status"] or list(call.words) == ["--status-all"]
        else call.flag(Harm.SERVICE)
    )


def _sysctl(call: ProgramCall) -> str:
    if any("=" in word for word in call.words):
        call.flag(Harm.SYSTEM)
    return ProgramRule(risky_flags="-w --write -p --load --system -f", harm=Harm.SYSTEM)(call)


def _read_only_with(flags: str, harm: Harm, values: str = "") -> ProgramRule:
    """A rule for a program that is read-only when it is given one of these flags and no other."""
    return ProgramRule(values=values, required_flags=flags, allowed_flags=flags, harm=harm)


_PACKAGE_QUERIES = """
    list search show info policy depends rdepends showpkg madison provides whatprovides repolist repoquery changelog
    check-update outdated deps leaves doctor version
"""

PROGRAMS: RuleTable = {
    """uname arch uptime w who users groups last lastb lastlog finger tty locale getconf lsb_release sw_vers df free
    vmstat iotop atop quota ntpstat iostat mpstat pidstat top htop btop pstree pgrep pidof pmap pwdx lsof
    lscpu lsblk lsmem lsusb lspci lsmod lshw lsns
    lslocks lsipc ipcs findmnt blkid modinfo dmidecode sensors vm_stat getenforce sestatus aa-status atq runlevel
    systemd-cgls systemd-cgtop systemd-detect-virt neofetch fastfetch inxi lvs vgs pvs lvdisplay vgdisplay pvdisplay
    apt-cache dpkg-query pg_lsclusters fc-list""": HARMLESS,
    "whoami id logname nproc": ProgramRule(prints=ANY_NAME),
    "ps": _ps,
    "sar": ProgramRule(writes="-o"),
    "getent": Subcommands({"shadow gshadow": Harm.SECRET, "*": HARMLESS}),
    "hostname": ProgramRule(Operands.NONE, risky_flags="-F --file -b", harm=Harm.SYSTEM, prints=ANY_NAME),
    "dmesg": ProgramRule(risky_flags="-c -C --clear --read-clear -D -n", values="-l --level -f", harm=Harm.SYSTEM),
    "journalctl": ProgramRule(
        risky_flags="--vacuum-size --vacuum-time --vacuum-files --rotate --flush --setup-keys --relinquish-var",
        harm=Harm.DATA,
    ),
    "sysctl": _sysctl,
    "mount": ProgramRule(Operands.NONE, values="-t", allowed_flags="-l", harm=Harm.SYSTEM),
    "swapon": _read_only_with("-s --show --summary", Harm.SYSTEM),
    "fdisk sfdisk parted": _read_only_with("-l --list", Harm.SYSTEM),
    "smartctl": _read_only_with("-a -H -i -A -x --all --health --info --scan", Harm.SYSTEM),
    "zfs zpool": allow_only("list status get iostat", Harm.DATA),
    "nvidia-smi": ProgramRule(
        values="-i -l -d", allowed_flags="-L -q --query-gpu --query-compute-apps --format --list-gpus", harm=Harm.SYSTEM
    ),
    "timedatectl hostnamectl localectl loginctl coredumpctl": allow_only(
        "status show* list* timesync-status info", Harm.SYSTEM
    ),
    "chronyc": allow_only("tracking sources sourcestats", Harm.SYSTEM),
    "systemd-analyze": allow_only("time blame critical-chain verify security calendar", Harm.SYSTEM),
    "update-alternatives": _read_only_with("--list --display --query --get-selections", Harm.SYSTEM),
    "ldconfig": _read_only_with("-p --print-cache", Harm.SYSTEM),
    "crontab": _read_only_with("-l", Harm.SYSTEM, values="-u"),
    """reboot shutdown halt poweroff init telinit kexec umount swapoff mkswap mkfs mkfs.* fsck fsck.* wipefs blkdiscard
    sgdisk gdisk cryptsetup lvremove vgremove pvremove lvreduce mdadm losetup modprobe insmod rmmod setenforce at batch
    update-grub grub-install systemd-run logrotate""": Harm.SYSTEM,
    # Processes
    "kill pkill killall": _kill,
    "killall5 skill xkill renice kill-port": Harm.KILL,
    "fuser": ProgramRule(risky_flags="-k --kill", harm=Harm.KILL),
    "tmux": Subcommands(
        {"ls list-* has-session capture-pane": HARMLESS, "kill-*": Harm.KILL}, values="-L -S", risky_flags="-c"
    ),
    "screen": _read_only_with("-ls -list", Harm.KILL),
    # Services
    "systemctl": allow_only(
        "status show cat list-* is-* get-default help", Harm.SERVICE, "-t --type --state -p --property -n"
    ),
    "service rc-service": _service,
    "supervisorctl": allow_only("status tail pid avail version", Harm.SERVICE, "-c -s"),
    "pm2": allow_only("list ls status show describe logs jlist info", Harm.SERVICE),
    "launchctl sv monit rc-update": allow_only("list print status summary show", Harm.SERVICE),
    "nginx": _read_only_with("-t -T -v -V", Harm.SERVICE, values="-c"),
    "sshd": _read_only_with("-t -T", Harm.SERVICE),
    "haproxy": _read_only_with("-c -v", Harm.SERVICE, values="-f"),
    "apachectl apache2ctl": allow_only("configtest status", Harm.SERVICE, risky_flags="-k"),
    "caddy certbot": allow_only("version validate list-modules certificates", Harm.SERVICE),
    "a2enmod a2dismod a2ensite a2dissite update-rc.d chkconfig invoke-rc.d pg_ctlcluster postfix": Harm.SERVICE,
    # Packages
    "aptitude dnf yum microdnf zypper apk snap flatpak port": Subcommands(
        {_PACKAGE_QUERIES: HARMLESS}, Harm.PACKAGE, dry_run_flags="--simulate --dry-run --assumeno"
    ),
    "apt apt-get": Subcommands(
        {_PACKAGE_QUERIES: HARMLESS}, Harm.PACKAGE, "-o -t", dry_run_flags="-s --simulate --dry-run"
    ),
    "brew": Subcommands({"services": allow_only("list info", Harm.SERVICE), _PACKAGE_QUERIES: HARMLESS}, Harm.PACKAGE),
    "apt-mark": allow_only("show*", Harm.PACKAGE),
    "dpkg dpkg-deb": _read_only_with(
        """-l -L -s -S -p -c -I --list --listfiles --status --search --contents --info --get-selections --verify
        --print-architecture --compare-versions""",
        Harm.PACKAGE,
    ),
    "rpm": ProgramRule(
        required_flags="-q --query -V", risky_flags="-e --erase -U --upgrade --install", harm=Harm.PACKAGE
    ),
    "pacman yay paru": ProgramRule(required_flags="-Q -Ss -Si --query", risky_flags="-R -U -y", harm=Harm.PACKAGE),
    "add-apt-repository apt-key dpkg-reconfigure do-release-upgrade unattended-upgrade emerge nix-env": Harm.PACKAGE,
    # Users
    "passwd": _read_only_with("-S --status", Harm.ACCESS),
    "chage": _read_only_with("-l --list", Harm.ACCESS),
    """useradd userdel usermod adduser deluser groupadd groupdel groupmod addgroup delgroup gpasswd chpasswd newusers
    chsh chfn visudo vipw htpasswd smbpasswd faillock dscl""": Harm.ACCESS,
    # The gateway, whose commands act with an admin's rights
    "talaria hermes": allow_only("version help", Harm.GATEWAY),
}
