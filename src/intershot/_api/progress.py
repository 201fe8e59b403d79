"""Show a run's progress: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from rich import progress as bars
from rich.console import Console

from intershot.pipelines.core.errors import printable
from intershot.pipelines.core.observer import Progress, Reporter, is_verbose

if TYPE_CHECKING:
    from intershot.pipelines.catalogue import Outcome
    from intershot.pipelines.store.summary import Summary
    from intershot.pipelines.workflows.watch.session import WatchSession

_RATE_WINDOW_S = 15.0
_LINE_INTERVAL_S = 5.0
_BAR_WIDTH = 24


def make_display(*, show_progress: bool) -> "LineDisplay":
    if not show_progress:
        return QuietDisplay()
    console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
    is_live = sys.stderr.isatty() and console.is_interactive and not console.is_jupyter
    # Log records would tear the bar.
    return BarDisplay(console) if is_live and not is_verbose() else LineDisplay()


def one_line_summary(summary: "Summary") -> str:
    state = "complete" if summary.complete else "running" if summary.writer else "incomplete"
    return _one_line(state, str(summary.store), len(summary.chunks["done"]), summary.n_chunks)


def _one_line(state: str, store: str, n_done: int, n_chunks: int) -> str:
    return f"{state}: {store} ({n_done} of {n_chunks} chunks done)"


class LineDisplay:
    """Writes messages and, every few seconds, the progress to standard error."""

    def __init__(self, prefix: str = "", unit: str = "chunks") -> None:
        self._prefix, self._unit = prefix, unit
        self.counts_shots = False
        """Whether the progress is of many shots, and not of one shot's chunks."""
        self._history: deque[tuple[float, int]] = deque()
        self._next_line = 0.0
        self._shown: Progress | None = None

    def say(self, message: str) -> None:
        self._print(message)

    def warn(self, message: str) -> None:
        self._print(f"Warning: {message}")

    def progress(self, progress: Progress) -> None:
        now, n_handled = time.monotonic(), progress.n_done + progress.n_lost
        text = self._describe(now, progress)
        if self.counts_shots and progress.n_chunks:
            text = f"[{'#' * (_BAR_WIDTH * n_handled // progress.n_chunks):.<{_BAR_WIDTH}}] {text}"
        is_last = n_handled == progress.n_chunks and progress != self._shown
        # While a stream is silent, its own lines say what is being waited for.
        if is_last or (now >= self._next_line and progress != self._shown):
            self._print(text)
            self._next_line, self._shown = now + _LINE_INTERVAL_S, progress

    def close(self) -> None:
        pass

    def _print(self, message: str) -> None:
        # It is written in one piece, since several shots' threads may print at once.
        sys.stderr.write(printable(f"{time.strftime('%H:%M:%S')} {self._prefix}{message}\n"))
        sys.stderr.flush()

    def _describe(self, now: float, progress: Progress) -> str:
        n_chunks, n_lost = progress.n_chunks, progress.n_lost
        history, n_handled = self._history, progress.n_done + n_lost
        # The rate counts from when work began to finish, not from the kernels' compilation.
        # Nor does it count while chunks get only their per-channel results.
        is_deferring = progress.n_awaiting_pairs and not progress.only_pairs_are_left
        if is_deferring or (len(history) == 1 and history[0][1] == n_handled):
            history.clear()
        history.append((now, n_handled))
        while now - history[0][0] > _RATE_WINDOW_S:
            history.popleft()
        out_of = "" if n_chunks is None else f"/{n_chunks}"
        unit, mishap = ("shots", "went wrong") if self.counts_shots else (self._unit, "lost")
        parts = [f"{progress.n_done}{out_of} {unit} done"]
        if progress.n_received is not None:
            parts.append(f"{progress.n_received} received")
        if progress.n_awaiting_pairs:
            parts.append(f"{progress.n_awaiting_pairs} await their pairs")
        if n_lost:
            parts.append(f"{n_lost} {mishap}")
        then, n_then = history[0]
        if n_handled > n_then and now > then:
            rate = (n_handled - n_then) / (now - then)
            parts.append(f"{rate:.3g} {unit}/s")
            if n_chunks is not None:
                parts.append(f"{timedelta(seconds=round((n_chunks - n_handled) / rate))} left")
        return ", ".join(parts)


class WatchDisplay(LineDisplay):
    """Shows a watch. `echo` gets one line for each shot that has ended."""

    def __init__(self, echo: Callable[[str], None]) -> None:
        super().__init__()
        self._echo = echo

    def for_shot(self, name: str) -> LineDisplay:
        return LineDisplay(f"{name}: ")

    def prepare(self, session: "WatchSession") -> None:
        pass

    def kept(self, shots: Sequence["Outcome"]) -> None:
        for shot in shots:
            self._echo(
                _one_line("complete", f"{shot.folder}/{shot.place}", shot.n_done, shot.n_chunks)
            )
        self.say(f"Finished shots that are kept from before, with any reports: {len(shots):,}.")

    def started(self, store: Path) -> Reporter | None:
        return None

    def finished(self, summary: "Summary") -> None:
        self._echo(one_line_summary(summary))


class QuietDisplay(LineDisplay):
    """Shows only warnings."""

    def say(self, message: str) -> None:
        pass

    def progress(self, progress: Progress) -> None:
        pass


class BarDisplay(LineDisplay):
    def __init__(self, console: Console) -> None:
        super().__init__()
        columns = bars.BarColumn(_BAR_WIDTH), bars.TextColumn("{task.description}")
        self._bar = bars.Progress(*columns, console=console)

    def progress(self, progress: Progress) -> None:
        if not self._bar.task_ids:
            self._bar.add_task("", total=progress.n_chunks)
            self._bar.start()
        self._bar.update(
            self._bar.task_ids[0],
            total=progress.n_chunks,
            completed=progress.n_done + progress.n_lost,
            description=self._describe(time.monotonic(), progress),
        )

    def close(self) -> None:
        if self._bar.task_ids:
            self._bar.stop()

    def _print(self, message: str) -> None:
        self._bar.console.print(printable(message))
