from gpuledger.errors import GpuledgerError


class NoClusterError(GpuledgerError):
    """No kubeconfig, and not inside a pod."""


class ApiError(GpuledgerError):
    """A request failed. `status` is the HTTP status, or 0 where no answer came."""

    def __init__(self, message: str, status: int = 0, retry_after: str = "") -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after  # the header of that name

    @property
    def not_found(self) -> bool:
        return self.status == 404

    @property
    def forbidden(self) -> bool:
        return self.status == 403
