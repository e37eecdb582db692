"""Runs the controller's blocking code, which may stall before any statement or file operation.

A job that may stall gets a thread to hold its stack. Only one thread ever runs, so the order of
events still follows from the seed.
"""

import threading
from functools import partial

from tailrace.dataflow.errors import RetryableError


class _Abandoned(BaseException):
    pass


class Jobs:
    """Runs blocking calls one at a time, and delays or fails their operations."""

    def __init__(self, random, faults, trace):
        self._random, self._faults, self._trace = random, faults, trace
        self._current = None
        self._stalled = []

    def start(self, process, work, then, fault="stalling job"):
        job = _Job(process, work)

        def proceed():
            self._current = job
            job.proceed()
            self._current = None
            if job.stall_seconds is not None:
                self._stalled.append(job)
                process.clock.after(job.stall_seconds, resume)
            elif job.error is None:
                process.after(self._faults.latency(), partial(then, job.result))
            elif not isinstance(job.error, _Abandoned):
                raise job.error

        def resume():
            # An operation that is on its way lands even if its sender has died.
            if process.is_frozen:
                process.run(resume)
            else:
                self._stalled.remove(job)
                proceed()

        job.may_stall = self._faults.strikes(fault)
        process.after(self._faults.latency(), proceed)

    def perform(self, label, operation):
        """One statement or file operation of the job that is running."""
        job = self._current
        if job.may_stall and self._random.random() < 0.3:
            seconds = self._faults.outage(10 if label == "delete" else None)
            job.stall(seconds)
            if seconds > 2:
                self._trace.reach(f"late {label}")
        if job.is_void:
            raise _Abandoned
        try:
            if job.process.clock.now < job.process.cut_off_until:
                raise RetryableError(f"Out of reach: {label}.")
            return self._faults.unreliably(label, operation)
        finally:
            if job.process.is_dead:
                raise _Abandoned

    def close(self):
        for job in self._stalled:
            job.is_void = True
            job.proceed()


class _Job:
    def __init__(self, process, work):
        self.process, self.is_void = process, False
        self.may_stall = False
        self.result = self.error = self.stall_seconds = None
        self._work = work

    def proceed(self):
        """Until it ends or stalls."""
        if not self.may_stall:
            self._run()
            return
        if self.stall_seconds is None:
            self._resumed, self._yielded = threading.Lock(), threading.Lock()
            self._resumed.acquire()
            self._yielded.acquire()
            threading.Thread(target=self._run, daemon=True).start()
        else:
            self.stall_seconds = None
            self._resumed.release()
        self._yielded.acquire()

    def stall(self, seconds):
        self.stall_seconds = seconds
        self._yielded.release()
        self._resumed.acquire()

    def _run(self):
        try:
            self.result = self._work()
        except BaseException as error:
            self.error = error
        if self.may_stall:
            self._yielded.release()
