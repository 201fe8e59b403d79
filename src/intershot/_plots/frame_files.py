"""Writes the pictures that a run's `[frames]` settings ask for."""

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


def write_frames(store: Path, config: FramesConfig) -> tuple[Path, int]:
    """Write a PNG file for each frame, and return their folder and their number."""
    name = store_name(store)
    folder = Path(config.folder or store.with_name(f"{name}.frames")).absolute()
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
            figure.savefig(folder / f"{name}_{index:04d}.png")
    return folder, len(frames)
