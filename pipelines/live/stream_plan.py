"""The settings and the plan of a run whose input is a stream."""

from dataclasses import replace

import numpy as np

from intershot.pipelines.channels import select_rows
from intershot.pipelines.config import Config
from intershot.pipelines.errors import InputError
from intershot.pipelines.live.announcement import Announcement
from intershot.pipelines.live.dark_window import DarkWindow, must_measure_dark
from intershot.pipelines.live.length import Length
from intershot.pipelines.live.record import stream_record
from intershot.pipelines.shot_plan import ShotPlan, lay_out
from intershot.pipelines.timeline import within


def adopt_settings(config: Config, announcement: Announcement) -> Config:
    """The sender has cut the chunks and set their times, so a run cannot choose otherwise."""
    source = config.source
    for name in ("chunk_size", "sample_rate"):
        asked, announced = getattr(source, name), getattr(announcement, name)
        if name in source.model_fields_set and asked not in (None, announced):
            raise InputError(
                f"source.{name} is {asked:g} here and {announced:g} at the sender, which decides "
                "it. Set it there, or analyse the finished store again with the other value."
            )
    adopted = {
        "chunk_size": announcement.chunk_size,
        "bad_channels": source.bad_channels or announcement.bad_channels,
    }
    return config.changed("source", **adopted)


def plan_stream(config: Config, announcement: Announcement) -> ShotPlan:
    source, timeline = config.source, announcement.timeline
    if source.time_range and not within(
        timeline.windows(), source.time_range, timeline.sample_rate
    ):
        raise InputError(
            "source.time_range [{:g}, {:g}] s holds no sample of ".format(*source.time_range)
            + f"{source.path}, which starts at {timeline.span(0).t_start:g} s."
        )
    header = announcement.header().select(select_rows(source, announcement.channels))
    if must_measure_dark(announcement, source):
        DarkWindow(announcement, source)  # refuses one that cannot come
        assert header.calibration is not None
        unknown = np.full(len(header.channels), np.nan)
        calibration = replace(header.calibration, dark_level=unknown, dark_noise=unknown)
        header = replace(header, calibration=calibration)
    n_chunks = 1 if announcement.is_open_ended else timeline.n_chunks
    return lay_out(
        config,
        header,
        [timeline.span(index) for index in range(n_chunks)],
        announcement.power_scale,
        stream_record(str(source.path), announcement, Length.announced(announcement)),
        growing_to=timeline.longest if announcement.is_open_ended else None,
    )
