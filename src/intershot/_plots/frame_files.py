"""Writes the pictures that a run's `[frames]` settings ask for."""

import re
from pathlib import Path

from matplotlib.figure import Figure

from intershot._physics.images import images
from intershot._plots.frames import freeze_layout, prepare_frames
from intershot._plots.maps import panel_size, places_of
from intershot._reader.samples import seconds_to_samples, selected_spans
from intershot._reader.view import View, open_shot
from intershot.pipelines.config.model import FramesConfig
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.system.durable import refusing_unwritable
from intershot.pipelines.system.paths import escape_path, store_name

_MAX_FRAMES = 10_000
_DPI = 110


def find_frames(store: Path, config: FramesConfig, stamp: str) -> tuple[Path, int] | None:
    """Return what `write_frames` did for this stamp, or None unless all its files are there."""
    first = _frame_file(store, config, 0)
    try:
        content = first.read_bytes()
    except OSError:  # If that is more than its absence, writing will say so.
        return None
    found = re.search(rf"{stamp} \((\d+) frames\)".encode(), content)  # PNG keeps text as it is.
    count = int(found[1]) if found else 0
    if count and all(_frame_file(store, config, index).exists() for index in range(count)):
        return first.parent, count
    return None


def write_frames(store: Path, config: FramesConfig, stamp: str) -> tuple[Path, int]:
    """Write a PNG file for each frame, and return their folder and their number.

    Once all are written, the first is marked with `stamp`, a word for what they were made from.
    """
    folder = _frame_file(store, config, 0).parent
    shot = open_shot(escape_path(store), mask=True, bad_channels=())
    # Any band, even that of all frequencies, gives the signal without the run's preprocessing.
    band = None if config.preprocessed else (0, None)
    view = View.whole(shot).narrowed(config.time_range, band)
    stride = seconds_to_samples(config.step, shot, "frames.step") if config.step else 1
    if (count := sum(span.n_samples for span in selected_spans(view)) // stride) > _MAX_FRAMES:
        raise InputError(
            f"They would be {count:,}, and the limit is {_MAX_FRAMES:,}. Shorten "
            "frames.time_range, or set frames.step."
        )
    frames = images(view, config.step, None, None)
    figure = Figure(panel_size(places_of(frames)), dpi=_DPI, layout="compressed")
    ax = figure.subplots()
    show = prepare_frames(ax, frames, {}, [ax])
    show(0)
    freeze_layout(figure)
    with refusing_unwritable(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for index in range(len(frames)):
            show(index)
            figure.savefig(_frame_file(store, config, index))
        show(0)
        comment = {"Comment": f"{stamp} ({len(frames)} frames)"}
        figure.savefig(_frame_file(store, config, 0), metadata=comment)
    return folder, len(frames)


def _frame_file(store: Path, config: FramesConfig, index: int) -> Path:
    name = store_name(store)
    folder = Path(config.folder or store.with_name(f"{name}.frames")).absolute()
    return folder / f"{name}_{index:04d}.png"
