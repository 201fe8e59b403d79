"""The announcement of a facility's own shot, from its first frame and the settings."""

import zlib
from dataclasses import replace

from intershot.pipelines.config import Config
from intershot.pipelines.errors import InputError
from intershot.pipelines.facility.messages import Frame, Start
from intershot.pipelines.facility.shot_marks import ShotMarks
from intershot.pipelines.live.announcement import Announcement, announce
from intershot.pipelines.power_scale import choose_power_scale, spectral_decades
from intershot.pipelines.source import Header
from intershot.pipelines.timeline import MAX_CHUNKS, Span


def announce_frames(start: Start, marks: ShotMarks, first: Frame, config: Config) -> Announcement:
    source, about = config.source, f"The arrays from '{first.source}'"
    if first.values.ndim > 2:
        raise InputError(f"{about} have shape {first.values.shape}, and not (channel, sample).")
    samples, rate = first.samples(source.time_axis), source.sample_rate or first.sample_rate
    if rate is None:
        raise InputError(f"{about} do not give their sample rate. Set source.sample_rate.")
    names = source.channel_names
    if names in (None, ("numbered",)):
        names = tuple(map(str, range(len(samples))))
    assert names is not None
    if len(names) != len(samples):
        raise InputError(
            f"{about} have {len(samples)} channels, and source.channel_names has {len(names)}. If "
            "time is their first axis, set source.time_axis=0."
        )
    marks = replace(marks, source=first.source, zero_ns=start.time_ns, first_ns=first.time_ns)
    if config.kafka.place_by == "id":
        if first.number is None:
            raise InputError(f"{about} are da00, which has no ID. Set kafka.place_by=timestamp.")
        marks = replace(marks, first_number=first.number, frame_samples=samples.shape[1])
    description = {"layout": "Kafka arrays", "run_name": start.run_name[:200]}
    # A facility may use a job ID again, or for several sources.
    own = f"{start.time_ns} {config.kafka.place_by} {first.source}"
    return announce(
        Header(
            names, samples.dtype, rate, first.units, description=description | marks.description()
        ),
        [Span(0, MAX_CHUNKS * source.chunk_size, (first.time_ns - start.time_ns) / 1e9)],
        shot_id=start.job_id,
        fingerprint=zlib.crc32(own.encode()),
        chunk_size=source.chunk_size,
        is_open_ended=True,
        power_scale=choose_power_scale(spectral_decades(samples, rate)),
    )
