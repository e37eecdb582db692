"""Where rows came from, so that a reject or an error can name them."""

from tailrace.dataflow.times import Int64s


class Origin:
    def take(self, indices: Int64s) -> "Origin":
        raise NotImplementedError
