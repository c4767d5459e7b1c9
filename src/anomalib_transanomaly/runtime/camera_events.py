"""``camera`` events: the picture cannot be trusted."""

from anomalib_transanomaly.scene.looks import Look
from anomalib_transanomaly.scene.view import FAULT_LOOKS, Fault, View

from .result import Event, Result

_DARK_LOOKS = 10  # a camera takes several seconds to switch to infrared


class CameraEvents:
    """Opens an event after a few faulty looks in a row, and ends it after as many good ones.

    Attributes:
        current: The event in progress.
    """

    def __init__(self, view: View) -> None:
        self.current: Event | None = None
        self._view = view
        self._last: Look | None = None
        self._faulty: list[Result] = []
        self._faults: set[Fault] = set()
        self._good = 0

    @property
    def is_suspect(self) -> bool:
        """Whether the last look was faulty, or an event is in progress."""
        return bool(self._faulty or self.current)

    def add(self, result: Result, look: Look) -> None:
        """Take the next look, and the result of its frame."""
        fault = self._view.fault(look)
        if fault is None and self._last is not None and self._view.is_frozen(self._last, look):
            fault = "frozen"
        self._last = look
        self._good = 0 if fault else self._good + 1
        if not fault:
            self._faulty.clear()
            self._faults.clear()
        elif self.current is None:
            self._faulty.append(result)
            self._faults.add(fault)
            if len(self._faulty) >= (_DARK_LOOKS if "dark" in self._faults else FAULT_LOOKS):
                self.current = Event.since(self._faulty[0], "camera", result, 1.0, (0, 0, *result.size))
                self.current.reason = "blank" if fault == "dark" else fault
        if self.current and self._good == FAULT_LOOKS:
            self.current.is_over, self.current = True, None
