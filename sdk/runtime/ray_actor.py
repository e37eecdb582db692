"""The Ray scheduler's worker. It is made here because no controller imports a worker."""

from tailrace.dataflow.errors import TailraceError
from tailrace.dataflow.process.allocator import keep_freed_memory
from tailrace.worker.startup import launched_worker


class TailraceWorker:
    """The Ray actor that runs one worker."""

    def run(self, address: str, name: str, token: str, host: str | None, uses_tls: bool) -> str:
        """Run the worker, and say how it ended. With no `host`, it listens on its node's."""
        keep_freed_memory()

        import ray

        try:
            host = host or ray.util.get_node_ip_address()
            worker, link_to = launched_worker(name, token, host, uses_tls)
            worker.serve(link_to(address))
        except TailraceError as error:
            return str(error).removesuffix(".")
        return "it stopped"
