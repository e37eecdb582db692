"""Commands that compile a script and run nothing."""

from tailrace.cli.arguments.script import FileArgument, InlineOption, Script, SetOption, UdfOption


def check(
    file: FileArgument = None,
    inline: InlineOption = None,
    sets: SetOption = None,
    udfs: UdfOption = None,
) -> None:
    """Compile a script without running it, and report any SQL error."""
    script = Script.given(file, inline)
    script.compile(sets, udfs)
    print(f"{script.filename}: OK")


def explain(
    file: FileArgument = None,
    inline: InlineOption = None,
    sets: SetOption = None,
    udfs: UdfOption = None,
) -> None:
    """Show a script's plan, and what state each operator keeps and for how long."""
    from tailrace import compiler

    print(compiler.explain(Script.given(file, inline).compile(sets, udfs)))
