"""Where notices go. Only the installer names these."""

from abc import ABC, abstractmethod

from gpuledger.controller.book import Book
from gpuledger.controller.telling.messages import notice_json
from gpuledger.controller.telling.posting import SecretUrl
from gpuledger.controller.telling.state import Notice
from gpuledger.controller.usage import Usage


class NoticeDestination(ABC):
    shows_repeats = False  # where a notice that comes twice is seen twice

    def __init__(self, name: str, mark: str) -> None:
        """`name` is for logs and metrics. `mark` is for GPUUsages, and stays the same when the flags change order."""
        self.name, self.mark = name, mark

    @abstractmethod
    def send(self, usage: Usage, notice: Notice) -> None:
        """Raises ApiError."""

    def wants(self, notice: Notice) -> bool:
        return True

    def is_ready_for(self, usage: Usage, notice: Notice) -> bool:
        return True

    def keep_up(self, book: Book) -> None:  # noqa: B027
        """Between notices. Raises ApiError."""


class Webhook(NoticeDestination):
    shows_repeats = True

    def __init__(self, name: str, url: SecretUrl, cluster: str) -> None:
        super().__init__(name, f"notify-{url.mark}")
        self._url, self._cluster = url, cluster

    def send(self, usage: Usage, notice: Notice) -> None:
        self._url.post(notice_json(usage, notice, self._cluster))
