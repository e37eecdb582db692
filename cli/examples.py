"""The examples that each command's --help ends with."""

import typer

# By command, with "" for `tailrace` itself: what each example does, and what to type.
EXAMPLES: dict[str, dict[str, str]] = {
    "": {
        "Start a project": "tailrace init demo",
        "Query a file": "tailrace run -e \"SELECT count(*) FROM 'trips.csv'\"",
        "See a command's flags and examples": "tailrace run --help",
    },
    "init": {"Write the starter into a new folder": "tailrace init demo"},
    "test": {
        "Run every test under this folder": "tailrace test",
        "Run some of one script's tests": "tailrace test hourly.sql -k crash",
    },
    "completion": {
        "In ~/.bashrc": 'eval "$(tailrace completion bash)"',
        "In ~/.zshrc, after compinit": 'eval "$(tailrace completion zsh)"',
        "In ~/.config/fish/config.fish": "tailrace completion fish | source",
    },
    "run": {
        "Run a script, or resume it": "tailrace run hourly.sql",
        "Fill in ${input}, and add Python functions": (
            "tailrace run hourly.sql --set input=data/june --udf fares.py"
        ),
        "Start over, removing the earlier output": "tailrace run hourly.sql --fresh --overwrite",
        "Query a file": "tailrace run -e \"SELECT count(*) FROM 'trips.csv'\"",
    },
    "check": {"Check a script that uses ${input}": "tailrace check hourly.sql --set input=data"},
    "explain": {"See what state a script will keep": "tailrace explain hourly.sql"},
    "connectors": {
        "List them": "tailrace connectors",
        "See the options of one": "tailrace connectors kafka",
    },
    "serve": {
        "Serve this machine, on loopback": "tailrace serve",
        "Run pipelines on workers that you start": "tailrace serve --scheduler fleet",
        "Submit this folder's scripts at start": "tailrace serve --pipelines .",
    },
    "worker": {"Join a fleet": "tailrace worker --controller localhost:5116 --slots 4"},
    "console": {"Get a link to sign in with": "tailrace console"},
    "submit": {
        "Run a script on the server": "tailrace submit hourly.sql --parallelism 4",
        "Read what is new at 02:00 each night": "tailrace submit drops.sql --schedule '0 2 * * *'",
    },
    "update": {
        "See what state new SQL would keep": "tailrace update hourly hourly.sql --dry-run",
        "Run the new SQL": "tailrace update hourly hourly.sql",
        "Add an aggregate, with its history": "tailrace update hourly hourly.sql --backfill",
        "Change a setting only": "tailrace update hourly --checkpoint-interval 1m",
    },
    "rollback": {"Go back to the SQL of version 3": "tailrace rollback hourly 3"},
    "rebuild": {
        "Compute the results again, after mending some input": "tailrace rebuild hourly",
        "Give up a backfill": "tailrace rebuild hourly --cancel",
    },
    "apply": {
        "Show the plan for a folder": "tailrace apply pipelines --dry-run",
        "Make the server run what the folder says": "tailrace apply pipelines --backfill --prune",
    },
    "stop": {
        "Stop, to resume later": "tailrace stop hourly",
        "Write out the open windows first": "tailrace stop hourly --drain",
    },
    "start": {
        "Resume": "tailrace start hourly",
        "Read again from checkpoint 41": "tailrace start hourly --from-checkpoint 41",
    },
    "restart": {
        "Restart a failed pipeline": "tailrace restart hourly",
        "Restart a pipeline that cannot checkpoint": "tailrace restart hourly --force",
    },
    "rescale": {"Run at parallelism 8": "tailrace rescale hourly 8"},
    "trigger": {"Run it now, and wait for the result": "tailrace trigger drops --wait"},
    "savepoint": {
        "Pin a new checkpoint": "tailrace savepoint hourly",
        "Unpin checkpoint 41": "tailrace savepoint hourly --release 41",
    },
    "delete": {
        "Delete a server's pipeline": "tailrace delete hourly",
        "Delete one that was run in this folder": "tailrace delete hourly --state-dir .tailrace",
    },
    "wait": {"Wait for the end": "tailrace wait hourly --status Finished --timeout 1h"},
    "list": {
        "The server's pipelines": "tailrace list",
        "Those that were run in this folder": "tailrace list --state-dir .tailrace",
    },
    "status": {
        "See what it is doing or waiting for": "tailrace status hourly",
        "Print JSON, for a program to read": "tailrace status hourly --json",
    },
    "logs": {"Print new lines as they come": "tailrace logs hourly --follow"},
    "checkpoints": {"Find a checkpoint to rewind to": "tailrace checkpoints hourly"},
    "rejects": {"Save the late and bad rows": "tailrace rejects hourly > rejects.json"},
    "runs": {"See how a schedule's runs ended": "tailrace runs drops"},
    "versions": {"Find a version to roll back to": "tailrace versions hourly"},
    "workers": {"See the free slots": "tailrace workers"},
    "cluster": {"See which controller has which pipelines": "tailrace cluster"},
    "state": {
        "List the tables of state": "tailrace state hourly",
        "Query one of them": "tailrace state hourly -e 'SELECT * FROM TABLE_NAME LIMIT 10'",
    },
    "workflow": {"Count each workflow's instances": "tailrace workflow list"},
    "workflow list": {"Print JSON, for a program to read": "tailrace workflow list --json"},
    "workflow instances": {
        "See which are stuck, and why": "tailrace workflow instances fulfil --status parked"
    },
    "workflow retry": {
        "Retry an instance after fixing the cause": "tailrace workflow retry fulfil ID"
    },
    "workflow cancel": {"Give up on an instance": "tailrace workflow cancel fulfil ID"},
}


def add_examples(app: typer.Typer, words: str = "") -> None:
    """Add the examples to the help of an app, and of all the commands that it has by now."""
    app.info.epilog = _epilog(words)
    for command in app.registered_commands:
        assert command.callback
        name = command.name or command.callback.__name__
        command.epilog = _epilog(f"{words} {name}".strip())
    for group in app.registered_groups:
        assert group.typer_instance
        add_examples(group.typer_instance, f"{words} {group.name}".strip())


def _epilog(words: str) -> str | None:
    lines = [f"# {what}\n{typed}" for what, typed in EXAMPLES.get(words, {}).items()]
    return "\n\n".join(["Examples:", *lines]) if lines else None
