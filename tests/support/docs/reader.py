"""Someone who follows a page from top to bottom, in one real shell.

A block that names a file is saved. Each command must print what the page shows under it, if
anything, where `...` stands for any text. It must fail if that is an error, and succeed otherwise.
A `<!-- test: NOTE -->` above a block says what the prose tells a person:

    skip               it installs something
    retry              its output comes after a moment, and its commands only read
    await the server   `tailrace serve` must be serving first
"""

import doctest
import itertools
import os
import re
import shlex
import subprocess
import time

import psutil

from support.workspace import free_port, is_alive, wait_until

_PATIENCE_SECONDS = 90
# A command says what it waits for only if that takes a while, as it may on a busy machine.
_PROGRESS = re.compile(r"(?m)^[A-Z][a-z]+ing(, waiting for .*)?\.\n")


class Reader:
    def __init__(self, workspace, programs, scratch):
        self._workspace, self._programs, self._scratch = workspace, programs, scratch
        self._numbers = itertools.count()
        self._shell = None

    def follow(self, blocks, edit=str, **variables):
        """`edit` changes each command and its output. `variables` are in the environment."""
        port = free_port()
        variables |= {
            "PATH": os.pathsep.join([str(self._programs), os.environ["PATH"]]),
            "TAILRACE_URL": f"http://127.0.0.1:{port}",
            "TAILRACE_PORT": port,
            "TAILRACE_GRPC_PORT": free_port(),
            "no_proxy": "*",
        }
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        self._shell = self._workspace.spawn("bash", stdin=subprocess.PIPE, env=environment)
        for block in blocks:
            assert block.note in ("", "skip", "retry", "await the server"), block
            if block.note == "await the server":
                wait_until(lambda: "is serving" in self._printed(), "the server")
            if block.file_name:
                self._workspace.write(block.file_name, block.text)
            for command, shown in block.commands if block.note != "skip" else ():
                self._expect(block, edit(command), edit(shown))
        self._shell.popen.stdin.close()
        self._shell.finish()
        wait_until(self._has_no_processes, "what the page started to end")

    def _expect(self, block, command, shown):
        deadline = time.monotonic() + _PATIENCE_SECONDS * (block.note == "retry")
        while True:
            status, output = self._type(command)
            if bool(status) == shown.startswith("Error: ") and (
                not shown or is_as_shown(output, shown)
            ):
                return
            assert time.monotonic() < deadline, (
                f"{block}: $ {command}\nexited {status} and printed\n{output}\n"
                f"The page shows\n{shown}\nAll the output so far:\n{self._printed()}"
            )
            time.sleep(0.1)

    def _type(self, command):
        """Each command has its own file, so that one in the background writes in no other's."""
        output = self._scratch / f"{next(self._numbers):04}.out"
        status = output.with_suffix(".status")
        status.touch()
        to_output, to_status = shlex.quote(str(output)), shlex.quote(str(status))
        typed = f"{{ {command}\n}} < /dev/null > {to_output} 2>&1; echo $? > {to_status}\n"
        self._shell.popen.stdin.write(typed.encode())
        self._shell.popen.stdin.flush()
        return int(self._shell.wait_until(status.read_text, f"`{command}`")), output.read_text()

    def _printed(self):
        files = [*sorted(self._scratch.glob("*.out")), *self._workspace.folder.glob("*.log")]
        return "".join(dict.fromkeys(file.read_text() for file in files))

    def _has_no_processes(self):
        return not any(map(self._is_in_the_shells_group, psutil.process_iter()))

    def _is_in_the_shells_group(self, process):
        try:
            return os.getpgid(process.pid) == self._shell.popen.pid and is_alive(process)
        except ProcessLookupError:
            return False

    def close(self):
        """Its background jobs may have outlived the shell."""
        if self._shell and not self._has_no_processes():
            self._shell.kill()


def is_as_shown(output, shown):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    forms = (output, _PROGRESS.sub("", output))
    return any(doctest.OutputChecker().check_output(shown, each, flags) for each in forms)
