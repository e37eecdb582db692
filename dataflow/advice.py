"""The ways on that errors advise, whose commands differ between a server and `tailrace run`.

Whoever raises an error does not know where its user is. So it uses a phrase from errors.py,
which names no command, and the phrase is reworded where the message reaches the user.
"""

from collections.abc import Mapping

from tailrace.dataflow.errors import GO_BACK, REBUILD, REPLACE_OUTPUT, START_OVER

_SUBMIT_AGAIN = "run `tailrace delete {name} --force`, and submit it again"
_ON_A_SERVER = {
    START_OVER: f"start over: {_SUBMIT_AGAIN}",
    REBUILD: "rebuild the state from the sources with `tailrace rebuild {name}`",
    GO_BACK: "rewind to an earlier checkpoint with `tailrace start {name} --from-checkpoint N`. "
    f"To start over instead, {_SUBMIT_AGAIN}",
    REPLACE_OUTPUT: f"remove that output yourself, {_SUBMIT_AGAIN}",
}
_WITH_NO_SERVER = {
    START_OVER: "start over: run with --fresh",
    REBUILD: "rebuild the state from the sources: run with --rebuild",
    GO_BACK: "start over: run with --fresh",
    REPLACE_OUTPUT: "run with --fresh --overwrite, which removes that output if it can",
}


def for_server(message: str, name: str) -> str:
    """Put into a message the commands that act on the server's pipeline `name`."""
    return _reworded(message, {old: new.format(name=name) for old, new in _ON_A_SERVER.items()})


def for_run(message: str) -> str:
    """Put into a message the flags of `tailrace run`. One that a server has reworded stays so."""
    return _reworded(message, _WITH_NO_SERVER)


def _reworded(message: str, wordings: Mapping[str, str]) -> str:
    for phrase, wording in wordings.items():
        message = message.replace(phrase, wording)
    return message
