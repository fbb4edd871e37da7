"""`talaria completion`: shell completion scripts, generated from the command definitions."""

from collections import defaultdict
from typing import Literal

from core.commands.command import CommandContext, Reply, Surface, command
from core.commands.grammar import grammar_of
from core.commands.registry import Commands
from core.platforms.types import Role

# Each script follows the words typed so far down the tree of commands, and offers what may come next.
_BASH = """_talaria_after() {{
    case "$1" in
{cases}
        *) return 1 ;;
    esac
}}
_talaria() {{
    local known=talaria word
    for word in "${{COMP_WORDS[@]:1:$((COMP_CWORD - 1))}}"; do
        _talaria_after "$known $word" >/dev/null && known="$known $word"
    done
    COMPREPLY=($(compgen -W "$(_talaria_after "$known")" -- "${{COMP_WORDS[COMP_CWORD]}}"))
}}
complete -o default -F _talaria talaria"""
_ZSH = f"""(( $+functions[compdef] )) || {{{{ autoload -U compinit && compinit; }}}}
autoload -U bashcompinit && bashcompinit
{_BASH}"""
_FISH = """function _talaria_after
    switch $argv[1]
{cases}
        case '*'; return 1
    end
end
function _talaria
    set -l known talaria
    for word in (commandline -opc)[2..]
        _talaria_after "$known $word" >/dev/null; and set known "$known $word"
    end
    _talaria_after $known | string split ' '
end
complete -c talaria -f -a '(_talaria)'"""


@command("completion", role=Role.ADMIN, on=Surface.CLI)
async def completion(ctx: CommandContext, shell: Literal["bash", "zsh", "fish"] = "bash") -> Reply:
    """Print a script that completes these commands in a shell.

    In your shell's start-up file: `source <(talaria completion bash)`.
    """
    next_words: dict[str, set[str]] = defaultdict(set, talaria={"--profile", "--version", "--help"})
    for definition in ctx.services.get(Commands).all(Surface.CLI):
        if definition.hidden:
            continue
        for path in (definition.path, *definition.aliases):
            line = "talaria"
            for word in path.split():
                next_words[line].add(word)
                line += f" {word}"
            next_words[line] |= {"--help", "--json"}
            for parameter in grammar_of(definition).parameters:
                next_words[line].update(parameter.flags[:1] if parameter.is_flag else map(str, parameter.choices))
    case = "        case '{}'; printf '%s\\n' '{}'" if shell == "fish" else "        '{}') printf '%s\\n' '{}' ;;"
    cases = "\n".join(case.format(line, " ".join(sorted(words))) for line, words in sorted(next_words.items()))
    return Reply({"bash": _BASH, "zsh": _ZSH, "fish": _FISH}[shell].format(cases=cases))
