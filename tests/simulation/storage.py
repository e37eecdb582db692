"""Checkpoint storage in memory, shaped like `Folder`."""

from functools import partial


class MemoryFolder:
    """A folder of checkpoint storage, in memory."""

    is_local = False

    def __init__(self, files, url, perform):
        """`files` holds every file's content by its URL."""
        self.url = url
        self._files = files
        self._perform = perform

    def __truediv__(self, name):
        return MemoryFolder(self._files, self.url_of(name), self._perform)

    def url_of(self, name):
        return f"{self.url}/{name}"

    def write(self, name, parts):
        self._perform("write", partial(self._files.update, {self.url_of(name): b"".join(parts)}))

    def read(self, name):
        return self._perform("read", partial(self._files.get, self.url_of(name)))

    def copy(self, name, target, new_name):
        if (content := self.read(name)) is not None:
            target.write(new_name, [content])
        return content is not None

    def names(self):
        return self._perform("list", self._names)

    def delete(self, name):
        self._perform("delete", partial(self._files.pop, self.url_of(name), None))

    def delete_all(self):
        for name in self.names():
            self.delete(name)

    def _names(self):
        prefix = self.url_of("")
        return sorted(url.removeprefix(prefix) for url in self._files if url.startswith(prefix))
