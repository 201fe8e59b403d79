"""Show a run's progress: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections import deque
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_RATE_WINDOW_S = 15.0
_LINE_INTERVAL_S = 5.0


def make_display(*, show_progress: bool) -> "LineDisplay":
    if not show_progress:
        return QuietDisplay()
    console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
    is_live = sys.stderr.isatty() and console.is_interactive and not console.is_jupyter
    return BarDisplay(console) if is_live else LineDisplay()


class LineDisplay:
    def __init__(self) -> None:
        self._history: deque[tuple[float, int]] = deque()
        self._next_line = 0.0
        self._n_shown = -1

    def say(self, message: str) -> None:
        self._print(message)

    def warn(self, message: str) -> None:
        self._print(f"Warning: {message}")

    def progress(self, n_settled: int, n_lost: int, n_chunks: int) -> None:
        now, n_handled = time.monotonic(), n_settled + n_lost
        text = self._describe(now, n_settled, n_lost, n_chunks)
        if now >= self._next_line or n_handled == n_chunks != self._n_shown:
            self._print(text)
            self._next_line, self._n_shown = now + _LINE_INTERVAL_S, n_handled

    def close(self) -> None:
        pass

    def _print(self, message: str) -> None:
        print(time.strftime("%H:%M:%S"), message, file=sys.stderr, flush=True)

    def _describe(self, now: float, n_settled: int, n_lost: int, n_chunks: int) -> str:
        history, n_handled = self._history, n_settled + n_lost
        # The rate counts from when work began to finish, not from the kernels' compilation.
        if len(history) == 1 and history[0][1] == n_handled:
            history.clear()
        history.append((now, n_handled))
        while now - history[0][0] > _RATE_WINDOW_S:
            history.popleft()
        parts = [f"{n_settled}/{n_chunks} chunks done"] + [f"{n_lost} lost"] * bool(n_lost)
        then, n_then = history[0]
        if n_handled > n_then and now > then:
            rate = (n_handled - n_then) / (now - then)
            left = timedelta(seconds=round((n_chunks - n_handled) / rate))
            parts += [f"{rate:.3g} chunks/s", f"{left} left"]
        return ", ".join(parts)


class QuietDisplay(LineDisplay):
    def say(self, message: str) -> None:
        pass

    def progress(self, n_settled: int, n_lost: int, n_chunks: int) -> None:
        pass


class BarDisplay(LineDisplay):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._bar = Progress(BarColumn(24), TextColumn("{task.description}"), console=console)

    def progress(self, n_settled: int, n_lost: int, n_chunks: int) -> None:
        if not self._bar.task_ids:
            self._bar.add_task("", total=n_chunks)
            self._bar.start()
        text = self._describe(time.monotonic(), n_settled, n_lost, n_chunks)
        self._bar.update(self._bar.task_ids[0], completed=n_settled + n_lost, description=text)

    def close(self) -> None:
        if self._bar.task_ids:
            self._bar.stop()

    def _print(self, message: str) -> None:
        self._bar.console.print(message)
