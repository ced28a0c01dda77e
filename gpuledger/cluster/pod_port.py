"""A pod's port, by its address. The pod may be a tenant's, so nothing about its answer is trusted."""

import http.client
import io
import ipaddress
import socket
import time
from collections.abc import Mapping
from typing import Any

import urllib3

from gpuledger.cluster.errors import ApiError
from gpuledger.cluster.http import cause_of, read_at_most, with_query


class _BoundedSocket(io.RawIOBase):
    """A socket's own timeout is for each read, which a pod that sends a byte now and then never meets."""

    def __init__(self, connection: socket.socket, most_bytes: int, deadline: float) -> None:
        self._connection, self._left, self._deadline = connection, most_bytes, deadline

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._left < 0:
            raise OSError("its answer is too long")
        if (seconds := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._connection.settimeout(seconds)
        self._left -= (count := self._connection.recv_into(buffer))
        return count

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self, 65536)


class PodPort:
    """It uses no proxy of the environment, and follows no redirect."""

    def __init__(self, name: str, address: str, port: str, most_bytes: int) -> None:
        self.name, self._address, self._port, self._most_bytes = name, address, port, most_bytes

    def _place(self) -> tuple[str, int]:
        try:
            if 0 < int(self._port) < 65536:
                return str(ipaddress.ip_address(self._address)), int(self._port)
        except ValueError:
            pass
        raise ApiError(f"{self.name} has no address and port")

    def _get(self, target: str, timeout: float) -> bytes:
        (address, port), deadline = self._place(), time.monotonic() + timeout
        host = f"[{address}]" if ":" in address else address
        with socket.create_connection((address, port), timeout) as connection:
            head = f"GET {target} HTTP/1.1\r\nHost: {host}:{port}\r\nAccept-Encoding: gzip\r\nConnection: close\r\n\r\n"
            connection.sendall(head.encode())
            bounded: Any = _BoundedSocket(connection, 2 * self._most_bytes, deadline)
            answer = http.client.HTTPResponse(bounded, method="GET")
            answer.begin()
            if answer.status != http.HTTPStatus.OK:
                raise ApiError(f"{self.name} answered {answer.status}")
            decoded = urllib3.HTTPResponse(answer, dict(answer.getheaders()), preload_content=False)
            return read_at_most(decoded, self._most_bytes, deadline)

    def fetch(self, path: str, query: Mapping[str, str] | None = None, timeout: float = 10) -> bytes:
        try:
            return self._get(with_query(path, query), timeout)
        except (OSError, urllib3.exceptions.TimeoutError) as error:
            raise ApiError(f"cannot reach {self.name}: {cause_of(error)}") from error
        except (http.client.HTTPException, urllib3.exceptions.HTTPError, ValueError) as error:
            raise ApiError(f"{self.name} gave no whole answer in HTTP") from error  # the error quotes the pod
