"""Recognises the paths, search patterns and variable names that refer to credentials."""

import re
from fnmatch import fnmatchcase

_CREDENTIAL_PATHS = re.compile(
    r"""
    /\.(ssh|aws|azure|gnupg|kube|oci|password-store|secrets?|credentials)(/|$)
    | /\.?(secrets|credentials)/[^/]+$ | /\.docker/config\.json$
    | ^/etc/(g?shadow|security/opasswd|ssl/private|pki/.*private|wireguard|openvpn|ipsec\.secrets|wpa_supplicant
             |NetworkManager/system-connections|letsencrypt(/(live|archive|keys|accounts)|$)|ssh/ssh_host_|ssh$|ppp/
             |mysql/debian\.cnf|kubernetes/(pki|[^/]*\.conf)|rancher|credstore|postfix/sasl|apt/auth\.conf)
    | ^(/var)?/run/(secrets|credentials) | ^/var/backups/g?shadow | ^/proc/.*/(environ|mem)$
    | ^/dev/(k?mem|[shv]d[a-z]|nvme)
    """,
    re.VERBOSE,
)
_CREDENTIAL_FILES = re.compile(
    r"""
    \.env([.*_-].*)? | .+\.env | \.envrc | id_(rsa|dsa|ecdsa|ed25519).* | .*_(rsa|ed25519)
    | .*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|ovpn|tfstate(\.backup)?|keychain(-db)?)
    | \.(netrc|pgpass|my\.cnf|mylogin\.cnf|pypirc|htpasswd|s3cfg|boto|dockercfg|vault[-_].*|git-credentials|\w+_history)
    | .*kubeconfig.* | .*service[-_]?account.*\.json | database\.yml | wp-config\.php | rclone\.conf | wallet\.dat
    """,
    re.VERBOSE,
)
_SECRET_LIKE_NAME = re.compile(
    r"(^|[._*-])(secrets?|credentials?|creds|token|passwords?|api[-_]?keys?|private[-_]?key)([._*-]|$)"
)
_PUBLIC = re.compile(
    r"""
    \.(pub|crt|cer|csr|md|rst|html|s?css|py|[cm]?[jt]sx?|go|rs|rb|java|kt|c|h|cpp|cs|swift|vue|sh|sql|log)$
    | [._-](example|sample|template|dist|defaults|schema)(\.\w+)?$
    | /(\w*cert\w*|\w*chain|ca|ca-[\w-]+|\w*public\w*)\.pem$ | ^/etc/ssl/certs/
    | /\.ssh/(config|known_hosts|authorized_keys)$ | ^/etc/pam\.d/
    """,
    re.VERBOSE,
)
# Too many tools keep tokens in dotfiles to list them. So any dotfile in a home counts, unless it is listed as harmless.
_HIDDEN_IN_A_HOME = re.compile(r"(?:/home/[^/]+|/Users/[^/]+|/root)/(\..*)")
_HARMLESS_HIDDEN = re.compile(
    r"""
    \.((ba|z|k|c)shrc|z?profile|bash_(profile|aliases|logout)|zshenv|(vim|input|nano|screen|conda)rc|tmux\.conf
       |git(config|ignore\w*)|editorconfig|tool-versions|\w+-version|cache|venvs?|virtualenvs|pyenv|nvm|rbenv|rustup
       |asdf|vim|emacs\.d|oh-my-zsh|npm/_logs|local/(bin|lib|state)|cargo/(bin|registry|config\.toml)|m2/repository
       |gradle/caches|config/(nvim|git/(config|ignore)|systemd|fish|tmux|htop|ruff|alacritty|kitty|starship\.toml)
    )(/.*)?
    """,
    re.VERBOSE,
)
_COMMON_SECRET_DOTFILES = (".env", ".ssh", ".aws", ".netrc")
_SECRET_SEARCH_TERMS = re.compile(
    r"passw|secret|token|credential|api.?key|access.?key|private.?key|_key|AKIA|bearer|^key$", re.IGNORECASE
)
_SECRET_VARIABLE = re.compile(r"(^|_)(KEYS?|APIKEY|TOKEN|SECRETS?|PASS(WD|PHRASE)?|CREDENTIALS?|PAT)(_|$)|PASSWORD")


def holds_credentials(path: str, *, in_workspace: bool, home: str) -> bool:
    """Whether a file or folder is likely to contain credentials. `path` is absolute, and may be a glob."""
    if _PUBLIC.search(path):
        return False
    name = path.rpartition("/")[2].lower()
    if _CREDENTIAL_PATHS.search(path) or _CREDENTIAL_FILES.fullmatch(name):
        return True
    if name.startswith(".") and any(fnmatchcase(known, name) for known in _COMMON_SECRET_DOTFILES):
        return True
    # In a project, a name with no extension, such as `token`, is usually a source folder.
    if _SECRET_LIKE_NAME.search(name) and ("." in name or not in_workspace):
        return True
    hidden = _HIDDEN_IN_A_HOME.fullmatch("/root" + path.removeprefix(home) if path.startswith(f"{home}/") else path)
    return not in_workspace and hidden is not None and not _HARMLESS_HIDDEN.fullmatch(hidden[1])


def searches_for_credentials(pattern: str) -> bool:
    return bool(_SECRET_SEARCH_TERMS.search(pattern))


def is_secret_variable(name: str) -> bool:
    return bool(_SECRET_VARIABLE.search(name)) and not name.endswith(("_FILE", "_PATH", "_DIR"))
