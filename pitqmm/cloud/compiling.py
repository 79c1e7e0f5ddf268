"""Saying so when Numba compiles, which on first use is a long silence."""

import logging

from numba.core import event

log = logging.getLogger(__name__)


class _Notice(event.Listener):
    said = False

    def on_start(self, _: event.Event) -> None:
        if not self.said:
            self.said = True
            log.info("Compiling some loops for this machine; that happens once, and takes up to a minute")

    def on_end(self, _: event.Event) -> None:
        pass


def announce_compiling() -> None:
    event.register("numba:compile", _Notice())
