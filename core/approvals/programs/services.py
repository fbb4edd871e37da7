"""Containers, clusters, clouds and infrastructure."""

import re
from dataclasses import replace
from itertools import takewhile

from core.approvals.harms import Harm
from core.approvals.programs.rules import ACTS, LOOKS, READS, Call, Operands, Table, Usage, Verbs, only
from core.approvals.programs.wrappers import Wrapper
from core.approvals.words import UNKNOWN

_CLOUD_LOOKS = re.compile(
    r"(describe|list|get|show|head|lookup|filter)(-.*)?|ls|tail|read|logs?|status|info|version|whoami"
)
_CLOUD_SECRETS = re.compile(
    r"secret|token|password|credential|(^|-)keys?($|-)|decrypt|connection-string|^(configure|config|env|variables)$|kubeconfig"
)
_CLOUD_CHANGES = re.compile(r"delete|remove|rm|rb|mv|cp|sync|create|set|update|stop|start|restart|destroy|deploy|ssh")

_EXEC = Wrapper("-e --env -u --user -w --workdir --index", skips=1, remote=True)
_BUILD = Usage(
    Operands.READ,
    values="-t --tag --build-arg --target",
    writes="-o --output",
    asks="--push --secret --ssh",
    builds=True,
)
_COMPOSE = Verbs(
    {
        "ps ls logs top images version port events stats": LOOKS,
        "config": Usage(writes="-o --output"),
        "build": _BUILD,
        "exec": _EXEC,
        "down rm": Harm.DATA,
    },
    Harm.SERVICE,
    values="-f --file -p --project-name --profile --env-file --project-directory",
)
_CONTAINERS: Table = {
    "ps ls list images logs stats top port diff history events version info df search show": LOOKS,
    "inspect": lambda call: call.flag(Harm.SECRET) if any("Env" in word for word in call.words) else UNKNOWN,
    "build": _BUILD,
    "exec": _EXEC,
    "run create": Harm.DOWNLOADED,
    "rm rmi prune": Harm.DATA,
    "push": Harm.UPLOAD,
    "kill": Harm.KILL,
}
_DOCKER_OBJECTS = "container image volume network system context buildx builder service stack node manifest pod"


def _get_resource(call: Call) -> str:
    kinds = "".join(call.parse("-o --output -l --selector").operands[:1])
    return call.flag(Harm.SECRET) if re.search(f"secret|{UNKNOWN}", kinds.lower()) or "--raw" in call.words else UNKNOWN


def _pod_exec(call: Call) -> str:
    if "--" not in call.words:
        return call.flag(Harm.UNKNOWN)
    return Wrapper(remote=True)(replace(call, words=call.words[call.words.index("--") :]))


def _cloud(call: Call) -> str:
    """These clients name a path of nouns and then a verb, and there are too many of each to list."""
    leading = call.parse("--profile --region --output --project --subscription --endpoint-url -a --app", leading=True)
    path = [part for word in takewhile(lambda word: word[:1] != "-", leading.operands) for part in word.split(":")]
    if any(map(_CLOUD_SECRETS.search, path)) and path[:2] not in (["config", "list"], ["configure", "list"]):
        return call.flag(Harm.SECRET)
    if "--with-decryption" in call.words:
        return call.flag(Harm.SECRET)
    if any(map(_CLOUD_CHANGES.fullmatch, path)) or path[1:2] == ["get-object"]:
        return call.flag(Harm.SERVICE)
    verbs = path[1:2] if call.name == "aws" else path
    return UNKNOWN if any(map(_CLOUD_LOOKS.fullmatch, verbs)) else call.flag(Harm.SERVICE)


PROGRAMS: Table = {
    "docker podman nerdctl": Verbs(
        {"compose": _COMPOSE, _DOCKER_OBJECTS: Verbs(_CONTAINERS, Harm.SERVICE), **_CONTAINERS},
        Harm.SERVICE,
        values="-H --host --context",
    ),
    "docker-compose podman-compose": _COMPOSE,
    "kubectl oc": Verbs(
        {
            "describe logs top explain version cluster-info api-* events diff wait kustomize": LOOKS,
            "get": _get_resource,
            "config": only("current-context get-* view", Harm.SERVICE, asks="--raw --flatten"),
            "rollout": only("status history", Harm.SERVICE),
            "auth": only("can-i whoami", Harm.ACCESS),
            "exec": _pod_exec,
            "delete": Harm.DATA,
        },
        Harm.SERVICE,
        values="-n --namespace --context --cluster --kubeconfig",
        rehearses="--dry-run",
    ),
    "helm": Verbs(
        {
            "list ls status history show search lint version env": LOOKS,
            "template package": Usage(writes="--output-dir -d --destination", asks="--post-renderer", acts=True),
            "repo": only("list", Harm.SERVICE),
            "dependency dep": ACTS,
        },
        Harm.SERVICE,
        values="-n --namespace --kube-context",
    ),
    "kustomize": Verbs({"build": Usage(writes="-o --output"), "version": LOOKS}),
    "stern kubeconform kubeval tflint tfsec checkov promtool": READS,
    "terraform tofu terragrunt": Verbs(
        {
            "version providers graph": LOOKS,
            "validate plan init": Usage(
                writes="-out", asks="-migrate-state -force-copy", harm=Harm.SERVICE, builds=True
            ),
            "fmt": Usage(Operands.WRITTEN, spares="-check", acts=True),
            "state workspace": only("list", Harm.SERVICE),
            "output show": Harm.SECRET,
        },
        Harm.SERVICE,
        enters="-chdir",
    ),
    "pulumi cdk sam serverless packer": only("preview diff synth validate ls list version whoami", Harm.SERVICE),
    "ansible-playbook": Usage(needs="--syntax-check --list-tasks --list-hosts --list-tags", harm=Harm.SERVICE),
    "ansible-inventory ansible-doc": LOOKS,
    "ansible salt puppet chef-client cap fab kamal": Harm.SERVICE,
    "aws gcloud az doctl hcloud fly flyctl heroku vercel netlify wrangler eksctl argocd flux": _cloud,
    "gsutil s3cmd rclone mc": only("ls lsd lsl lsf du stat size tree version", Harm.DATA),
    "restic borg": only("snapshots list ls stats info check", Harm.DATA, "-r --repo"),
    "virsh lxc incus vagrant minikube kind multipass": only("list ls status info dominfo get version", Harm.SERVICE),
    "ollama": only("list ls ps show", Harm.SERVICE),
}
