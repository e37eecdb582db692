"""Relays a request to the controller that owns its pipeline, so that any controller can take it."""

import asyncio
import contextlib
import ssl
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from fastapi import Request, Response

from tailrace.controller.checkpoints.state_folder import is_name
from tailrace.controller.driver.driver import Driver
from tailrace.controller.protocol.ownership import Assignment, ControllerInfo
from tailrace.controller.server.api.requests import StartRequest
from tailrace.controller.server.api.responses import MAX_LIMIT, Paging, error_response
from tailrace.controller.server.cluster.membership import Membership
from tailrace.dataflow.errors import ConflictError, MovedError, NotFoundError, RetryableError
from tailrace.dataflow.network.rpc import bearer
from tailrace.dataflow.process.threads import run_in_own_thread

if TYPE_CHECKING:
    import httpx

# On a request that has been passed on once, and must not be again.
RELAYED_HEADER = "Tailrace-Relayed"
_RUN_HEADER = "Tailrace-Run-In-Doubt"

_MISDIRECTED = 421
_POLL_SECONDS = 0.25
# How long a reader waits for the database, or for a controller whose heartbeats are late.
_READ_SECONDS = 1.0
_SLOW_READ_SECONDS = 10.0
_GRACE_SECONDS = 10.0
_LONGEST_WAIT_SECONDS = 60.0

Handler = Callable[[Request], Awaitable[Response]]
Find = Callable[[str], Driver | None]


class _CutOffError(RetryableError):
    def __init__(self, other: ControllerInfo) -> None:
        super().__init__(
            f"Controller {other.id} did not answer. The command may have taken effect: see the "
            "pipeline's status before you try again."
        )


def run_in_doubt(request: Request) -> int | None:
    """Return the run that a repeated trigger may have started when it was first sent."""
    given = str(request.scope.get(_RUN_HEADER, request.headers.get(_RUN_HEADER)))
    return int(given) if given.isdecimal() and len(given) < 20 else None


class Relay:
    """Passes requests to the controller that owns a pipeline, and asks other controllers."""

    def __init__(self, membership: Membership, find: Find, token: str) -> None:
        self._membership = membership
        self._find = find
        self._token = token
        # A lone controller seldom calls one, and httpx takes 10 MiB.
        self._client = self._open_client() if membership.is_shared else None

    @property
    def _http(self) -> "httpx.AsyncClient":
        self._client = self._client or self._open_client()
        return self._client

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def answer(self, name: str, request: Request, handle: Handler) -> Response:
        """Handle a request here, or pass it to the pipeline's owner.

        If the owner is silent, a command waits for a takeover, and a read is answered from the
        database.
        """
        if not (self._membership.is_shared and is_name(name)):
            return await handle(request)
        is_read, is_relayed = request.method == "GET", RELAYED_HEADER in request.headers
        patience = min(self._membership.options.lease + _GRACE_SECONDS, _LONGEST_WAIT_SECONDS)
        deadline = asyncio.get_running_loop().time() + patience
        may_have_deleted = False
        while True:
            assignment = await self._assignment(name)
            try:
                if assignment is None or await self._is_ours(assignment):
                    return await handle(request)
                if is_relayed:
                    return error_response(_MISDIRECTED, f"{name} is another controller's.")
                if response := await self._pass_on(assignment, request):
                    return response
                if is_read:
                    return await handle(request)
            except MovedError:
                pass
            except _CutOffError:
                if await _is_rewind(request):  # A second one would repeat the sinks' rows again.
                    raise
                may_have_deleted = request.method == "DELETE"
            except NotFoundError:
                if not (may_have_deleted and assignment is None):
                    raise
                return Response(status_code=HTTPStatus.NO_CONTENT)
            if asyncio.get_running_loop().time() > deadline:
                raise RetryableError(
                    f"No controller has answered for the pipeline {name} in {patience:.0f} s. "
                    "See `tailrace cluster`, and its status before you try again."
                )
            await asyncio.sleep(_POLL_SECONDS)

    async def gather(self, request: Request, paging: Paging[str]) -> list[Any]:
        """Return the other controllers' items for a page of a list, as far as they answer."""
        if not self._membership.is_shared or RELAYED_HEADER in request.headers:
            return []
        others = [c for c in await self._membership.controllers() if c.id != self._membership.id]
        # One more than the page holds, which shows whether another page follows.
        path, after, limit = request.scope["path"], paging.after, min(paging.limit + 1, MAX_LIMIT)
        pages = await asyncio.gather(*(self.ask(c, path, after=after, limit=limit) for c in others))
        return [item for page in pages if page for item in page["items"]]

    async def ask(self, other: ControllerInfo, path: str, **query: Any) -> Any:
        """GET a path from a controller. Returns None if it fails or does not answer."""
        given = {name: value for name, value in query.items() if value is not None}
        url = f"{other.url}{quote(path)}"
        response = await self._send(other, self._http.build_request("GET", url, params=given))
        return response.json() if response and response.is_success else None

    async def tell(self, name: str, path: str) -> Any:
        """Post a command of our own, with no body, to the controller that has a pipeline."""
        assignment = await self._assignment(name)
        for other in await self._membership.controllers():
            if assignment is not None and other.id == assignment.controller:
                request = self._http.build_request("POST", f"{other.url}{quote(path)}")
                if (response := await self._send(other, request, assignment)) is None:
                    break
                if not response.is_success:
                    raise ConflictError(response.json()["error"]["message"])
                return response.json()
        raise RetryableError(f"No controller answers for {name}. See `tailrace cluster`.")

    def _open_client(self) -> "httpx.AsyncClient":
        import httpx

        return httpx.AsyncClient(
            headers={"Authorization": bearer(self._token), RELAYED_HEADER: "true"},
            timeout=httpx.Timeout(100, connect=2),
            verify=ssl.create_default_context(cafile=self._membership.options.authority),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
            trust_env=False,  # A proxy must not see the token.
        )

    async def _assignment(self, name: str) -> Assignment | None:
        """Look up a pipeline's controller. With the database down, one that we drive is ours."""
        look = run_in_own_thread(self._membership.cluster_store.assignments, name)
        if self._find(name) is None:
            return next(iter(await look), None)
        try:
            assignment = next(iter(await asyncio.wait_for(look, _READ_SECONDS)), None)
        except (RetryableError, TimeoutError):
            return None
        if assignment is None:
            await self._membership.sync()
        return assignment

    async def _is_ours(self, assignment: Assignment) -> bool:
        driver = self._find(assignment.name)
        if driver is not None and driver.owner == assignment.owner:
            return True
        if driver is not None or assignment.controller == self._membership.id:
            await self._membership.sync()
        if self._find(assignment.name) is None and assignment.controller == self._membership.id:
            await self._membership.read(assignment)  # Raises if that is why it was not taken.
        return self._find(assignment.name) is not None

    async def _pass_on(self, assignment: Assignment, request: Request) -> Response | None:
        controllers = {other.id: other for other in await self._membership.controllers()}
        if assignment.controller not in controllers or assignment.controller == self._membership.id:
            return None
        other = controllers[assignment.controller]
        headers, run = {"Content-Type": request.headers.get("content-type", "")}, None
        if _is_command(request, "trigger"):
            if run := run_in_doubt(request):
                headers[_RUN_HEADER] = str(run)
            elif stored := await self._membership.read(assignment):
                run = stored.record.runs.next_id
        passed = self._http.build_request(
            request.method,
            f"{other.url}{quote(request.scope['path'])}",
            params=tuple(request.query_params.multi_items()),
            content=await request.body(),
            headers=headers,
        )
        try:
            response = await self._send(other, passed, assignment)
        except _CutOffError:
            request.scope[_RUN_HEADER] = run
            raise
        if response is None or response.status_code == _MISDIRECTED:
            return None
        if response.status_code == HTTPStatus.UNAUTHORIZED:
            raise RetryableError(f"Controller {other.id} has another token. All need the same.")
        media_type = response.headers.get("content-type")
        return Response(response.content, response.status_code, media_type=media_type)

    async def _send(
        self, other: ControllerInfo, request: "httpx.Request", assignment: Assignment | None = None
    ) -> "httpx.Response | None":
        """Send a request. None if a read is not answered, or a command certainly did not arrive.

        A frozen controller takes a request and never answers, so its lease is watched too.
        """
        import httpx

        if not other.is_live:
            return None
        sending = asyncio.create_task(self._http.send(request))
        is_read, waited = request.method == "GET", 0.0
        try:
            while not (await asyncio.wait([sending], timeout=_POLL_SECONDS))[0]:
                waited += _POLL_SECONDS
                if is_read and waited >= _READ_SECONDS:
                    controllers = await self._membership.controllers()
                    is_fresh = any(each.id == other.id and each.is_fresh for each in controllers)
                    if not is_fresh or waited >= _SLOW_READ_SECONDS:
                        return None
                # Once it is shut out, it can store nothing more, so the command may go elsewhere.
                if assignment and not is_read:
                    now = await self._assignment(assignment.name)
                    if now is not None and now.controller != assignment.controller:
                        raise _CutOffError(other)
            return sending.result()
        except httpx.TransportError as error:
            if is_read or isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                return None
            raise _CutOffError(other) from None
        finally:
            sending.cancel()


def _is_command(request: Request, command: str) -> bool:
    return request.method == "POST" and request.scope["path"].endswith(f"/{command}")


async def _is_rewind(request: Request) -> bool:
    with contextlib.suppress(ValueError):  # The next controller will refuse it.
        if _is_command(request, "start"):
            start = StartRequest.model_validate_json(await request.body())
            return start.from_checkpoint is not None
    return False
