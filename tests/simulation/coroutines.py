"""As much of asyncio as `Membership` uses, in simulated time."""

from collections import deque
from types import SimpleNamespace


class _Wait:
    """`arrange` gets the process, and a function that resumes with a result or an error."""

    def __init__(self, arrange):
        self.arrange = arrange

    def __await__(self):
        return (yield self)


class Coroutines:
    """Runs coroutines in simulated time."""

    def __init__(self, jobs):
        self._jobs = jobs
        self._current = None
        self._started = []
        self.asyncio = SimpleNamespace(sleep=_sleep, Lock=_Lock, TaskGroup=lambda: _Group(self))

    def start(self, process, coroutine):
        def resume(result=None, error=None):
            self._current = process
            try:
                wait = coroutine.throw(error) if error else coroutine.send(result)
            except StopIteration:
                return
            wait.arrange(process, resume)

        self._started.append(coroutine)
        process.after(0, resume)

    def run_in_own_thread(self, work, *args, **kwargs):
        def outcome():
            try:
                return work(*args, **kwargs), None
            except Exception as error:
                return None, error

        return _Wait(lambda process, go: self._jobs.start(process, outcome, lambda both: go(*both)))

    def close(self):
        for coroutine in self._started:
            coroutine.close()


def _sleep(seconds):
    return _Wait(lambda process, resume: process.after(seconds, resume))


class _Lock:
    def __init__(self):
        self._is_held, self._waiting = False, deque()

    async def __aenter__(self):
        if self._is_held:
            await _Wait(lambda *waiter: self._waiting.append(waiter))
        self._is_held = True

    async def __aexit__(self, *_):
        self._is_held = bool(self._waiting)
        if self._waiting:
            process, resume = self._waiting.popleft()
            process.after(0, resume)


class _Group:
    """Its tasks end with their process."""

    def __init__(self, coroutines):
        self._coroutines = coroutines

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    def create_task(self, coroutine):
        self._coroutines.start(self._coroutines._current, coroutine)
