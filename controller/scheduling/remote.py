"""What the launchers of workers on other machines share."""

import re
import secrets
from dataclasses import dataclass

from tailrace.controller.protocol.instructions import Claim
from tailrace.controller.scheduling.launchers import Launch, Launcher, Size
from tailrace.dataflow.network.rpc import host_and_port

# With the prefix and the suffix, a name stays within a DNS label's 63 characters.
_NAME_LENGTH = 32


@dataclass(frozen=True)
class RemoteOptions:
    host: str
    """Where workers reach this controller."""
    uses_tls: bool
    worker_slots: int

    def address_for(self, launch: Launch) -> str:
        return host_and_port(self.host, launch.service.port)


class RemoteLauncher(Launcher):
    explain_seconds = 3.0

    def __init__(self, options: RemoteOptions) -> None:
        self._options = options
        self._life = secrets.token_hex(4)
        """Tells this process's workers from any other's, even one with the same address."""

    def divide(self, claim: Claim) -> tuple[int, Size]:
        count = -(-claim.slot_count // self._options.worker_slots)
        slots = -(-claim.slot_count // max(count, 1))
        return count, Size(slots, slots * claim.slot_bytes)

    def name_worker(self, pipeline_name: str, number: int) -> str:
        words = re.findall("[a-z0-9]+", pipeline_name.lower()[:_NAME_LENGTH])
        return "-".join(["tailrace", *words, self._life, str(number)])
