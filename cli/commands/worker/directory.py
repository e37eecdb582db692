"""How a fleet's worker finds its controllers, by asking the servers at --url."""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx

from tailrace.client.connection import Connection, parse_urls
from tailrace.dataflow.errors import TailraceError, UsageError
from tailrace.dataflow.network.rpc import host_and_port

logger = logging.getLogger(__name__)

_ASK_SECONDS = 2.0


class Directory:
    """Keeps a list of the live controllers. It asks each server, as they may be unrelated."""

    def __init__(
        self, urls: str | None, authority: Path | None, token_for: Callable[[str], str]
    ) -> None:
        """Waits for one answer. `token_for` raises for a host that must not be attached to."""
        seeds = parse_urls(urls)
        (self.token,) = {token_for(seed.host) for seed in seeds}
        self._authority = authority
        self._token_for = token_for
        self._listed: dict[httpx.URL, set[str]] = {seed: set() for seed in seeds}
        self._warned: set[str] = set()
        self._first_outcomes: queue.SimpleQueue[TailraceError | None] = queue.SimpleQueue()
        for seed in seeds:
            threading.Thread(target=self._follow, args=[seed], daemon=True).start()
        errors = []
        while error := self._first_outcomes.get():
            errors.append(error)
            if len(errors) == len(seeds):
                raise type(error)(" ".join(map(str, errors)))

    def addresses(self) -> set[str]:
        return set().union(*self._listed.values())

    def _follow(self, seed: httpx.URL) -> None:
        urls, is_first = [str(seed)], True
        while True:
            outcome = None
            try:
                with contextlib.closing(Connection(urls, self.token, self._authority)) as servers:
                    cluster = servers.call("GET", "/cluster")
                    self._listed[seed], peers = self._read(cluster, servers.url)
                    # Its peers stand in for it when it is gone, and the one that answered is first.
                    urls = [str(servers.url), str(seed), *peers]
            except TailraceError as error:
                outcome = error
            except (ValueError, LookupError, TypeError):
                outcome = TailraceError(f"{seed} does not answer as a Tailrace server does.")
            if is_first:
                self._first_outcomes.put(outcome)
            elif outcome and not self._listed[seed]:
                self._warn_once(str(outcome))
            is_first = False
            time.sleep(_ASK_SECONDS)

    def _read(self, cluster: dict[str, Any], asked: httpx.URL) -> tuple[set[str], list[str]]:
        """The gRPC addresses and the URLs of the live controllers."""
        live = [each for each in cluster["controllers"] if each["live"]]
        if len(live) <= 1:  # The name by which it was reached is surer than the one that it gives.
            return {host_and_port(asked.host, cluster["grpc_port"])}, []
        allowed = [each for each in live if self._allows(each["grpc_address"], each["url"])]
        urls = [each["url"] for each in allowed if urlsplit(each["url"]).scheme == asked.scheme]
        return {each["grpc_address"] for each in allowed}, urls

    def _allows(self, address: str, url: str) -> bool:
        try:
            for each in (f"//{address}", url):
                self._token_for(urlsplit(each).hostname or "")
        except UsageError as error:
            self._warn_once(f"Not attaching to the controller at {address}. {error}")
            return False
        return True

    def _warn_once(self, news: str) -> None:
        if news not in self._warned:
            self._warned.add(news)
            logger.warning("%s", news)
