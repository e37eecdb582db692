"""Commands that compile a script and run nothing."""

from tailrace.cli.arguments.script import (
    FileArgument,
    InlineOption,
    Script,
    SetOption,
    UdfOption,
    compile_files,
)


def check(
    file: FileArgument = None,
    inline: InlineOption = None,
    sets: SetOption = None,
    udfs: UdfOption = None,
) -> None:
    """Compile a script without running it, and report any SQL error."""
    script = Script.given(file, inline)
    compile_files(script.files(sets, udfs))
    print(f"{script.filename}: OK")


def explain(
    file: FileArgument = None,
    inline: InlineOption = None,
    sets: SetOption = None,
    udfs: UdfOption = None,
) -> None:
    """Show a script's plan, and what state each operator keeps and for how long."""
    from tailrace import compiler

    print(compiler.explain(compile_files(Script.given(file, inline).files(sets, udfs))))
