"""A worker that is attached to a controller."""

from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel, Field

from tailrace.controller.scheduling.scheduler import Member


class Worker(BaseModel):
    id: str
    host: str
    pid: int
    slots: int
    free_slots: int
    memory_bytes: int
    free_memory_bytes: int
    pipelines: list[str]
    leaving: bool = Field(description="It is handing its work over.")

    @classmethod
    def of(cls, member: Member, names_by_id: Mapping[str, str]) -> Self:
        return cls(
            id=member.hello.worker,
            host=member.hello.host,
            pid=member.hello.pid,
            slots=member.slots,
            free_slots=member.free_slots,
            memory_bytes=member.hello.memory_bytes,
            free_memory_bytes=member.free_memory_bytes,
            pipelines=sorted(names_by_id[each] for each in member.pipelines if each in names_by_id),
            leaving=member.is_leaving,
        )
