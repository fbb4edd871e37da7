"""Programs that change this machine, its services, or something on another machine."""

import re

from core.guard.harms import Harm
from core.guard.programs.rules import Flags, ProgramCall, RuleTable, Verbs
from core.guard.programs.wrappers import Wrapper
from core.guard.words import UNKNOWN

_LOOPBACK = re.compile(r"(https?://)?(localhost|127\.0\.0\.1|\[::1\])\b")
_SENDS = re.compile(r"-[sSL]*[dFT]|--(data|json|form|upload-file|post-|body-)|(-X)?(POST|PUT|PATCH)$")
_KUBECTL = Verbs(
    "delete drain scale apply replace patch restart undo",
    Harm.SERVICE,
    values="-n --namespace --context --cluster --kubeconfig",
)
_DOCKER = Verbs("rm rmi prune down stop kill restart push", Harm.SERVICE, values="-H --context -f --file -p")


def _http_client(call: ProgramCall) -> str:
    if any(map(_LOOPBACK.match, call.words)):  # most often the agent's own server
        return UNKNOWN
    if any(map(_SENDS.match, call.words)):
        call.effects.upload(call.name)
    deletes = any(word.upper() in ("DELETE", "-XDELETE", "--REQUEST=DELETE") for word in call.words)
    return call.flag(Harm.DATA) if deletes else UNKNOWN


def _containers(call: ProgramCall) -> str:
    if "exec" not in call.words[:3]:
        return (_KUBECTL if call.name in ("kubectl", "oc") else _DOCKER)(call)
    inner = ProgramCall(call.name, call.words[call.words.index("exec") + 1 :], call.stdin, call.reader)
    return Wrapper("-e --env -u --user -w --workdir -n -c", skip_operands=1, remote=True)(inner)


PROGRAMS: RuleTable = {
    "curl wget http https xh": _http_client,
    "ssh": Wrapper("-p -i -l -o -F -J -L -R -D -b -c -E", skip_operands=1, via_shell=True, remote=True),
    "docker podman nerdctl docker-compose kubectl oc": _containers,
    "helm": Verbs("uninstall delete upgrade rollback", Harm.SERVICE, values="-n --namespace --kube-context"),
    "terraform tofu terragrunt pulumi cdk": Verbs("apply destroy deploy up rm", Harm.SERVICE),
    "aws gcloud az doctl hcloud fly flyctl heroku vercel wrangler eksctl": Verbs(
        "delete* destroy terminate* stop* remove* rm rb deploy *:reset *:destroy",
        Harm.SERVICE,
        values="--profile --region --project",
        depth=4,
    ),
    "gsutil s3cmd rclone restic borg zfs zpool": Verbs("rm rb del delete purge sync forget prune destroy", Harm.DATA),
    "virsh lxc incus vagrant minikube kind": Verbs("delete destroy undefine", Harm.SERVICE),
    "twine": Verbs("upload", Harm.PUBLISH, depth=1),
    "systemctl service rc-service supervisorctl pm2": Verbs(
        "stop restart disable mask kill delete reboot poweroff halt", Harm.SERVICE, values="-H -c"
    ),
    "apt apt-get dnf yum zypper apk snap brew": Verbs("remove purge autoremove del uninstall", Harm.PACKAGE, depth=1),
    "dpkg rpm pacman": Flags("-r -P -e -R --remove --purge --erase", Harm.PACKAGE),
    "userdel deluser groupdel delgroup usermod chpasswd": Harm.ACCESS,
    "iptables ip6tables": Flags("-F -X -P -A -I -D --flush", Harm.NETWORK),
    "ufw nft ip": Verbs("disable reset flush del delete down", Harm.NETWORK, depth=4),
    "crontab": Flags("-r", Harm.SYSTEM),
    "journalctl": Flags("--vacuum-size --vacuum-time --vacuum-files", Harm.DATA),
    "reboot shutdown halt poweroff mkfs mkfs.* wipefs blkdiscard lvremove vgremove pvremove": Harm.SYSTEM,
    "talaria hermes": Harm.GATEWAY,
}
