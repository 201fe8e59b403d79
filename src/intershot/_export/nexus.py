"""One NXentry, with an NXdata for each result and an NXlog for each slow value."""

import importlib.metadata
from datetime import UTC, datetime, timedelta

import h5py

from intershot._export.hdf5 import plain_names, write_label, write_result
from intershot._export.selection import Selection
from intershot.pipelines.store.slow_values import time_zero_of
from intershot.pipelines.store.summary import describe_input


def write_nexus(file: h5py.File, selection: Selection) -> None:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    file.attrs.update(NX_class="NXroot", default="entry", creator="Intershot", file_time=now)
    entry = _group(file, "entry", "NXentry")
    _identify(entry, selection)
    entry["program_name"] = "Intershot"
    entry["program_name"].attrs["version"] = importlib.metadata.version("intershot")
    provenance = _group(entry, "provenance", "NXcollection")
    for key, value in selection.provenance.items():
        provenance[key] = value
    provenance["sample_rate"].attrs["units"] = "Hz"
    if selection.slow_values:
        _write_logs(_group(entry, "slow_values", "NXcollection"), selection)
    for name in selection.results:
        key = f"{name}_" if name in entry else name  # a user's statistic may be called `title`
        entry.attrs.setdefault("default", key)
        _write_data(_group(entry, key, "NXdata"), name, selection)


def _identify(entry: h5py.Group, selection: Selection) -> None:
    source = selection.shot.store.attributes["source"]
    facts = source["description"]
    shot = facts.get("shot") or source.get("stream", {}).get("announcement", {}).get("shot_id")
    entry["title"] = describe_input(facts | {"shot": shot})
    if shot:
        entry["entry_identifier"] = str(shot)
    if time_zero := facts.get("time_zero"):
        for name, time in zip(("start_time", "end_time"), selection.span, strict=True):
            date = datetime.fromisoformat(time_zero) + timedelta(seconds=time)
            entry[name] = date.isoformat()


def _write_data(group: h5py.Group, name: str, selection: Selection) -> None:
    result = selection.results[name]
    group.attrs.update(signal=name, axes=list(result.dims))
    write_result(group, name, result, selection.dtypes[name])
    for key, label in selection.labels.items():
        if label.dims[0] in result.dims:
            write_label(group, key, label)
            group.attrs[f"{key}_indices"] = result.dims.index(label.dims[0])


def _write_logs(group: h5py.Group, selection: Selection) -> None:
    time_zero = time_zero_of(selection.shot.store.path)
    for source, name in plain_names(selection.slow_values).items():
        log, series = _group(group, name, "NXlog"), selection.slow_values[source]
        log["description"], log["time"], log["value"] = source, series.time, series.value
        log["time"].attrs.update(units="s", start=time_zero)


def _group(parent: h5py.Group, name: str, nexus_class: str) -> h5py.Group:
    group = parent.create_group(name)
    group.attrs["NX_class"] = nexus_class
    return group
