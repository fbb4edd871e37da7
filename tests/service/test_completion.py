"""`talaria completion`."""


async def test_bash_completes_commands_flags_and_choices(machine):
    script = (await machine.cli("completion", "bash")).out
    for typed, offered in (("gatew", "gateway"), ("-p x gateway install --s", "--system"), ("completion f", "fish")):
        ask = f"COMP_WORDS=(talaria {typed}); COMP_CWORD={len(typed.split())}; _talaria; echo ${{COMPREPLY[@]}}"
        assert (await machine.run("bash", "-c", f"{script}\n{ask}")).out == f"{offered}\n"
