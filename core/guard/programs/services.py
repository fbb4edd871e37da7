"""Containers, clusters, clouds and infrastructure."""

import re
from dataclasses import replace
from itertools import takewhile

from core.guard.harms import Harm
from core.guard.programs.rules import (
    CHANGES_FILES,
    HARMLESS,
    READS_FILES,
    Operands,
    ProgramCall,
    ProgramRule,
    RuleTable,
    Subcommands,
    allow_only,
)
from core.guard.programs.wrappers import Wrapper
from core.guard.words import UNKNOWN

_CLOUD_READS = re.compile(
    r"(describe|list|get|show|head|lookup|filter)(-.*)?|ls|tail|read|logs?|status|info|version|whoami"
)
_CLOUD_SECRETS = re.compile(
    r"secret|token|password|credential|(^|-)keys?($|-)|decrypt|connection-string|^(configure|config|env|variables)$|kubeconfig"
)
_CLOUD_CHANGES = re.compile(r"delete|remove|rm|rb|mv|cp|sync|create|set|update|stop|start|restart|destroy|deploy|ssh")

_EXEC = Wrapper("-e --env -u --user -w --workdir --index", skip_operands=1, remote=True)
_BUILD = ProgramRule(
    Operands.READ,
    values="-t --tag --build-arg --target",
    writes="-o --output",
    risky_flags="--push --secret --ssh",
    runs_project_code=True,
)
_COMPOSE = Subcommands(
    {
        "ps ls logs top images version port events stats": HARMLESS,
        "config": ProgramRule(writes="-o --output"),
        "build": _BUILD,
        "exec": _EXEC,
        "down rm": Harm.DATA,
    },
    Harm.SERVICE,
    values="-f --file -p --project-name --profile --env-file --project-directory",
)
_CONTAINERS: RuleTable = {
    "ps ls list images logs stats top port diff history events version info df search show": HARMLESS,
    "inspect": lambda call: call.flag(Harm.SECRET) if any("Env" in word for word in call.words) else UNKNOWN,
    "build": _BUILD,
    "exec": _EXEC,
    "run create": Harm.DOWNLOADED,
    "rm rmi prune": Harm.DATA,
    "push": Harm.UPLOAD,
    "kill": Harm.KILL,
}
_DOCKER_OBJECTS = "container image volume network system context buildx builder service stack node manifest pod"


def _get_resource(call: ProgramCall) -> str:
    kinds = "".join(call.parse("-o --output -l --selector").operands[:1])
    return call.flag(Harm.SECRET) if re.search(f"secret|{UNKNOWN}", kinds.lower()) or "--raw" in call.words else UNKNOWN


def _pod_exec(call: ProgramCall) -> str:
    if "--" not in call.words:
        return call.flag(Harm.UNKNOWN)
    return Wrapper(remote=True)(replace(call, words=call.words[call.words.index("--") :]))


def _cloud(call: ProgramCall) -> str:
    """These clients name a path of nouns and then a verb, and there are too many of each to list."""
    leading = call.parse(
        "--profile --region --output --project --subscription --endpoint-url -a --app", stop_at_operand=True
    )
    path = [part for word in takewhile(lambda word: word[:1] != "-", leading.operands) for part in word.split(":")]
    if any(map(_CLOUD_SECRETS.search, path)) and path[:2] not in (["config", "list"], ["configure", "list"]):
        return call.flag(Harm.SECRET)
    if "--with-decryption" in call.words:
        return call.flag(Harm.SECRET)
    if any(map(_CLOUD_CHANGES.fullmatch, path)) or path[1:2] == ["get-object"]:
        return call.flag(Harm.SERVICE)
    verbs = path[1:2] if call.name == "aws" else path
    return UNKNOWN if any(map(_CLOUD_READS.fullmatch, verbs)) else call.flag(Harm.SERVICE)


PROGRAMS: RuleTable = {
    "docker podman nerdctl": Subcommands(
        {"compose": _COMPOSE, _DOCKER_OBJECTS: Subcommands(_CONTAINERS, Harm.SERVICE), **_CONTAINERS},
        Harm.SERVICE,
        values="-H --host --context",
    ),
    "docker-compose podman-compose": _COMPOSE,
    "kubectl oc": Subcommands(
        {
            "describe logs top explain version cluster-info api-* events diff wait kustomize": HARMLESS,
            "get": _get_resource,
            "config": allow_only("current-context get-* view", Harm.SERVICE, risky_flags="--raw --flatten"),
            "rollout": allow_only("status history", Harm.SERVICE),
            "auth": allow_only("can-i whoami", Harm.ACCESS),
            "exec": _pod_exec,
            "delete": Harm.DATA,
        },
        Harm.SERVICE,
        values="-n --namespace --context --cluster --kubeconfig",
        dry_run_flags="--dry-run",
    ),
    "helm": Subcommands(
        {
            "list ls status history show search lint version env": HARMLESS,
            "template package": ProgramRule(
                writes="--output-dir -d --destination", risky_flags="--post-renderer", changes_files=True
            ),
            "repo": allow_only("list", Harm.SERVICE),
            "dependency dep": CHANGES_FILES,
        },
        Harm.SERVICE,
        values="-n --namespace --kube-context",
    ),
    "kustomize": Subcommands({"build": ProgramRule(writes="-o --output"), "version": HARMLESS}),
    "stern kubeconform kubeval tflint tfsec checkov promtool": READS_FILES,
    "terraform tofu terragrunt": Subcommands(
        {
            "version providers graph": HARMLESS,
            "validate plan init": ProgramRule(
                writes="-out", risky_flags="-migrate-state -force-copy", harm=Harm.SERVICE, runs_project_code=True
            ),
            "fmt": ProgramRule(Operands.WRITTEN, read_only_flags="-check", changes_files=True),
            "state workspace": allow_only("list", Harm.SERVICE),
            "output show": Harm.SECRET,
        },
        Harm.SERVICE,
        chdir_flags="-chdir",
    ),
    "pulumi cdk sam serverless packer": allow_only("preview diff synth validate ls list version whoami", Harm.SERVICE),
    "ansible-playbook": ProgramRule(
        required_flags="--syntax-check --list-tasks --list-hosts --list-tags", harm=Harm.SERVICE
    ),
    "ansible-inventory ansible-doc": HARMLESS,
    "ansible salt puppet chef-client cap fab kamal": Harm.SERVICE,
    "aws gcloud az doctl hcloud fly flyctl heroku vercel netlify wrangler eksctl argocd flux": _cloud,
    "gsutil s3cmd rclone mc": allow_only("ls lsd lsl lsf du stat size tree version", Harm.DATA),
    "restic borg": allow_only("snapshots list ls stats info check", Harm.DATA, "-r --repo"),
    "virsh lxc incus vagrant minikube kind multipass": allow_only(
        "list ls status info dominfo get version", Harm.SERVICE
    ),
    "ollama": allow_only("list ls ps show", Harm.SERVICE),
}
