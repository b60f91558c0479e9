"""Close connections that hold on to the server without sending a request."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

from .settings import HEADER_SECONDS


class HeaderDeadline(H11Protocol):
    """uvicorn's own timer starts only after a response, and any byte stops it. h11 limits the size of headers."""

    _deadline: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.call_later(HEADER_SECONDS, self._close_if_idle)

    def on_response_complete(self) -> None:
        self._deadline.cancel()
        self._deadline = self.loop.call_later(HEADER_SECONDS, self._close_if_idle)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()
