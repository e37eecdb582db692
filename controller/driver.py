"""The shell around one pipeline's lifecycle: it feeds in events and carries out instructions."""

import asyncio
import logging
import math
from collections import deque
from functools import partial

from tailrace.controller.progress import Progress
from tailrace.controller.protocol import lifecycle
from tailrace.controller.protocol.events import Event, Tick
from tailrace.controller.protocol.instructions import CleanUp, Instruction, Reserve, Send
from tailrace.controller.protocol.lifecycle import AT_REST, Pipeline, Settings, Status
from tailrace.controller.recorder import Recorder, Recording
from tailrace.controller.scheduling.scheduler import Scheduler
from tailrace.controller.service import WorkerService
from tailrace.controller.threads import run_in_own_thread
from tailrace.protos.control_pb2 import Order

logger = logging.getLogger(__name__)


class Driver:
    def __init__(
        self,
        name: str,
        settings: Settings,
        recorder: Recorder,
        scheduler: Scheduler,
        service: WorkerService,
    ) -> None:
        self.name = name
        self.state = Pipeline(settings)
        self.progress = Progress()
        self._recorder = recorder
        self._scheduler = scheduler
        self._service = service
        self._events: deque[Event] = deque()
        self._woken = asyncio.Event()
        self._recordings: asyncio.Queue[Recording] = asyncio.Queue()
        self._clean_ups: asyncio.Queue[CleanUp] = asyncio.Queue(maxsize=1)

    def notify(self, event: Event) -> None:
        self._events.append(event)
        self._woken.set()

    async def run(self) -> None:
        """Until the pipeline is at rest and the database knows it."""
        async with asyncio.TaskGroup() as group:
            helpers = [group.create_task(self._record()), group.create_task(self._clean_up())]
            while self.state.status not in AT_REST:
                await self._next_events()
            await self._recordings.join()
            await self._clean_ups.join()
            for helper in helpers:
                helper.cancel()

    async def _next_events(self) -> None:
        loop = asyncio.get_running_loop()
        deadline = self.state.deadline
        alarm = None if deadline == math.inf else loop.call_at(deadline, self._woken.set)
        await self._woken.wait()
        self._woken.clear()
        if alarm:
            alarm.cancel()
        self._step(Tick(loop.time()))
        while self._events:
            self._step(self._events.popleft())

    def _step(self, event: Event) -> None:
        before = self.state
        self.state, instructions = lifecycle.step(before, event)
        self.progress.observe(event, self.state)
        if self.state.status is Status.RECOVERING and self.state.retry_at != before.retry_at:
            logger.warning("%s Recovering from the last checkpoint.", self.state.error)
        for instruction in instructions:
            self._carry_out(instruction)

    def _carry_out(self, instruction: Instruction) -> None:
        match instruction:
            case Send(worker, order):
                addressed = Order(pipeline=self.name)
                addressed.MergeFrom(order)
                self._service.send(worker, addressed)
            case Reserve(slot_count):
                self._scheduler.reserve(self.name, slot_count)
            case CleanUp():
                if self._clean_ups.empty():
                    self._clean_ups.put_nowait(instruction)
            case _:
                self._recordings.put_nowait(instruction)

    async def _record(self) -> None:
        while True:
            recording = await self._recordings.get()
            if outcome := await run_in_own_thread(partial(self._recorder.carry_out, recording)):
                self.notify(outcome)
            self._recordings.task_done()

    async def _clean_up(self) -> None:
        while True:
            await self._clean_ups.get()
            await run_in_own_thread(self._recorder.clean_up)
            self._clean_ups.task_done()
