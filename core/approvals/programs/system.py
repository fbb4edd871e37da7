"""Programs that inspect or change the machine."""

from core.approvals.harms import Harm
from core.approvals.programs.rules import LOOKS, Call, Operands, Table, Usage, Verbs, only
from core.approvals.words import NAME, UNKNOWN


def _ps(call: Call) -> str:
    letters = call.words[0] if call.words and call.words[0].isalpha() else ""
    return call.flag(Harm.SECRET) if "e" in letters else UNKNOWN  # BSD's `e` prints each process's environment


def _kill(call: Call) -> str:
    only_asks = call.words[:1] in (["-0"], ["-l"], ["-L"]) and not any(word[:1] == "-" for word in call.words[1:])
    return UNKNOWN if only_asks else call.flag(Harm.KILL)


def _service(call: Call) -> str:
    return (
        UNKNOWN
        if list(call.words[1:]) == ["status"] or list(call.words) == ["--status-all"]
        else call.flag(Harm.SERVICE)
    )


def _sysctl(call: Call) -> str:
    if any("=" in word for word in call.words):
        call.flag(Harm.SYSTEM)
    return Usage(asks="-w --write -p --load --system -f", harm=Harm.SYSTEM)(call)


def _lists(flags: str, harm: Harm, values: str = "") -> Usage:
    """A program that only looks when it is given one of these flags and no other."""
    return Usage(values=values, needs=flags, only=flags, harm=harm)


_PACKAGE_QUERIES = """
    list search show info policy depends rdepends showpkg madison provides whatprovides repolist repoquery changelog
    check-update outdated deps leaves doctor version
"""

PROGRAMS: Table = {
    """uname arch uptime w who users groups last lastb lastlog finger tty locale getconf lsb_release sw_vers df free
    vmstat iotop atop quota ntpstat iostat mpstat pidstat top htop btop pstree pgrep pidof pmap pwdx lsof
    lscpu lsblk lsmem lsusb lspci lsmod lshw lsns
    lslocks lsipc ipcs findmnt blkid modinfo dmidecode sensors vm_stat getenforce sestatus aa-status atq runlevel
    systemd-cgls systemd-cgtop systemd-detect-virt neofetch fastfetch inxi lvs vgs pvs lvdisplay vgdisplay pvdisplay
    apt-cache dpkg-query pg_lsclusters fc-list""": LOOKS,
    "whoami id logname nproc": Usage(prints=NAME),
    "ps": _ps,
    "sar": Usage(writes="-o"),
    "getent": Verbs({"shadow gshadow": Harm.SECRET, "*": LOOKS}),
    "hostname": Usage(Operands.NONE, asks="-F --file -b", harm=Harm.SYSTEM, prints=NAME),
    "dmesg": Usage(asks="-c -C --clear --read-clear -D -n", values="-l --level -f", harm=Harm.SYSTEM),
    "journalctl": Usage(
        asks="--vacuum-size --vacuum-time --vacuum-files --rotate --flush --setup-keys --relinquish-var", harm=Harm.DATA
    ),
    "sysctl": _sysctl,
    "mount": Usage(Operands.NONE, values="-t", only="-l", harm=Harm.SYSTEM),
    "swapon": _lists("-s --show --summary", Harm.SYSTEM),
    "fdisk sfdisk parted": _lists("-l --list", Harm.SYSTEM),
    "smartctl": _lists("-a -H -i -A -x --all --health --info --scan", Harm.SYSTEM),
    "zfs zpool": only("list status get iostat", Harm.DATA),
    "nvidia-smi": Usage(
        values="-i -l -d", only="-L -q --query-gpu --query-compute-apps --format --list-gpus", harm=Harm.SYSTEM
    ),
    "timedatectl hostnamectl localectl loginctl coredumpctl": only(
        "status show* list* timesync-status info", Harm.SYSTEM
    ),
    "chronyc": only("tracking sources sourcestats", Harm.SYSTEM),
    "systemd-analyze": only("time blame critical-chain verify security calendar", Harm.SYSTEM),
    "update-alternatives": _lists("--list --display --query --get-selections", Harm.SYSTEM),
    "ldconfig": _lists("-p --print-cache", Harm.SYSTEM),
    "crontab": _lists("-l", Harm.SYSTEM, values="-u"),
    """reboot shutdown halt poweroff init telinit kexec umount swapoff mkswap mkfs mkfs.* fsck fsck.* wipefs blkdiscard
    sgdisk gdisk cryptsetup lvremove vgremove pvremove lvreduce mdadm losetup modprobe insmod rmmod setenforce at batch
    update-grub grub-install systemd-run logrotate""": Harm.SYSTEM,
    # Processes
    "kill pkill killall": _kill,
    "killall5 skill xkill renice kill-port": Harm.KILL,
    "fuser": Usage(asks="-k --kill", harm=Harm.KILL),
    "tmux": Verbs({"ls list-* has-session capture-pane": LOOKS, "kill-*": Harm.KILL}, values="-L -S", asks="-c"),
    "screen": _lists("-ls -list", Harm.KILL),
    # Services
    "systemctl": only(
        "status show cat list-* is-* get-default help", Harm.SERVICE, "-t --type --state -p --property -n"
    ),
    "service rc-service": _service,
    "supervisorctl": only("status tail pid avail version", Harm.SERVICE, "-c -s"),
    "pm2": only("list ls status show describe logs jlist info", Harm.SERVICE),
    "launchctl sv monit rc-update": only("list print status summary show", Harm.SERVICE),
    "nginx": _lists("-t -T -v -V", Harm.SERVICE, values="-c"),
    "sshd": _lists("-t -T", Harm.SERVICE),
    "haproxy": _lists("-c -v", Harm.SERVICE, values="-f"),
    "apachectl apache2ctl": only("configtest status", Harm.SERVICE, asks="-k"),
    "caddy certbot": only("version validate list-modules certificates", Harm.SERVICE),
    "a2enmod a2dismod a2ensite a2dissite update-rc.d chkconfig invoke-rc.d pg_ctlcluster postfix": Harm.SERVICE,
    # Packages
    "aptitude dnf yum microdnf zypper apk snap flatpak port": Verbs(
        {_PACKAGE_QUERIES: LOOKS}, Harm.PACKAGE, rehearses="--simulate --dry-run --assumeno"
    ),
    "apt apt-get": Verbs({_PACKAGE_QUERIES: LOOKS}, Harm.PACKAGE, "-o -t", rehearses="-s --simulate --dry-run"),
    "brew": Verbs({"services": only("list info", Harm.SERVICE), _PACKAGE_QUERIES: LOOKS}, Harm.PACKAGE),
    "apt-mark": only("show*", Harm.PACKAGE),
    "dpkg dpkg-deb": _lists(
        """-l -L -s -S -p -c -I --list --listfiles --status --search --contents --info --get-selections --verify
        --print-architecture --compare-versions""",
        Harm.PACKAGE,
    ),
    "rpm": Usage(needs="-q --query -V", asks="-e --erase -U --upgrade --install", harm=Harm.PACKAGE),
    "pacman yay paru": Usage(needs="-Q -Ss -Si --query", asks="-R -U -y", harm=Harm.PACKAGE),
    "add-apt-repository apt-key dpkg-reconfigure do-release-upgrade unattended-upgrade emerge nix-env": Harm.PACKAGE,
    # Users
    "passwd": _lists("-S --status", Harm.ACCESS),
    "chage": _lists("-l --list", Harm.ACCESS),
    """useradd userdel usermod adduser deluser groupadd groupdel groupmod addgroup delgroup gpasswd chpasswd newusers
    chsh chfn visudo vipw htpasswd smbpasswd faillock dscl""": Harm.ACCESS,
    # The gateway, whose commands act with an admin's rights
    "talaria hermes": only("version help", Harm.GATEWAY),
}
