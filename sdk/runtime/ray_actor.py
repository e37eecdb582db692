"""The Ray scheduler's worker. It is made here because no controller imports a worker."""

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.process.allocator import keep_freed_memory


class TailraceWorker:
    def run(self, address: str, worker: str, token: str, host: str | None, uses_tls: bool) -> str:
        """Say how it ended. With no `host`, it listens on its node's address."""
        keep_freed_memory()

        import ray

        from tailrace.worker.remote import RemoteWorker

        try:
            host = host or ray.util.get_node_ip_address()
            RemoteWorker(worker, token, host, uses_tls).serve(address)
        except TailraceError as error:
            return str(error).removesuffix(".")
        return "it stopped"
