"""Translate a configuration of Delta (Kube et al. 2020) into our settings.

Each of Delta's sections has a function here, and docs/switching.md lists what becomes of each key.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from types import UnionType
from typing import Any

from intershot.kernels.statistics import DEFAULT_STATISTICS
from intershot.pipelines.config.types import DeltaRemarks
from intershot.pipelines.core.channels import N_COLUMNS, N_ROWS, rectangle
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.system.paths import escape_path, expand_path

_Number = int | float
# As the default of `_Table.get`, this makes an absent key an error.
_REQUIRED: Any = object()
_TYPES_IN_WORDS = {str: "text", int: "a whole number", _Number: "a number", list: "a list"}

# All channels of an ECEI camera, as we write them and as Delta's tasks do.
_WHOLE_CAMERA = "0101-2408"
_WHOLE_CAMERA_CORNERS = [1, 1, N_ROWS, N_COLUMNS]
# These ADIOS2 engines read a file, and not a live stream.
_FILE_ENGINES = ("bp", "bp3", "bp4", "bp5", "bpfile", "file", "filestream")
# A shorter chunk does not hold two segments of the default STFT.
_LEAST_CHUNK_FOR_DEFAULT_NFFT = 768

# These map Delta's names to ours. Delta passes SciPy's short forms for filters on as they are.
_STEPS = {"bandpass_fir": "butterworth", "bandpass_iir": "iir", "wavelet": "wavelet"}
_WINDOWS: dict[str, Any] = {"rectwin": "boxcar", "hamm": "hamming", "kaiser": ["kaiser", 30]}
_FILTER_TYPES = {
    **dict.fromkeys(("band", "pass", "bp"), "bandpass"),
    **dict.fromkeys(("stop", "bands", "bs"), "bandstop"),
    **dict.fromkeys(("low", "l", "lp"), "lowpass"),
    **dict.fromkeys(("high", "h", "hp"), "highpass"),
}
_FILTER_FAMILIES = {
    **dict.fromkeys(("elliptic", "cauer"), "ellip"),
    **dict.fromkeys(("chebyshev1", "chebyshevi"), "cheby1"),
    **dict.fromkeys(("chebyshev2", "chebyshevii"), "cheby2"),
    "butterworth": "butter",
}
_WAVELET_KEYS = {"wavelet": "name", "method": "method", "mode": "mode", "wavelet_levels": "levels"}
_TASKS = {
    "crosspower": ["cross_power"],
    "coherence": ["coherence"],
    "crossphase": ["cross_phase"],
    "crosscorr": ["cross_correlation"],
    "spectral_gap": ["cross_power", "coherence", "cross_phase"],
}

# For each of our settings, the keys of Delta's that it may come from, in lower case.
_SOURCES = {
    "source.expect.shot": "diagnostic.shotnr",
    "source.expect.device": "diagnostic.dev",
    "source.expect.sample_rate": "preprocess.stft.fs",
    "source.chunk_size": "*.datasource.chunk_size",
    "source.max_chunks": "*.datasource.num_chunks",
    "source.channels": "*.datasource.channel_range",
    "source.dark_window": "*.datasource.t_norm",
    "source.path": "*.datasource.source_file",
    "stream.expected_chunks": "*.datasource.num_chunks",
    "stream.timeout": "transport_rx.params.timeout",
    "stream.parameters": "transport_rx.params",
    "store.path": "storage.*dir",
    "preprocess.butterworth": "preprocess.bandpass_fir",
    "preprocess.butterworth.cutoff": "preprocess.bandpass_fir.wn",
    "preprocess.butterworth.type": "preprocess.bandpass_fir.btype",
    "preprocess.butterworth.order": "preprocess.bandpass_fir.n",
    "preprocess.iir": "preprocess.bandpass_iir",
    "preprocess.iir.passband": "preprocess.bandpass_iir.wp",
    "preprocess.iir.stopband": "preprocess.bandpass_iir.ws",
    "preprocess.iir.ripple_db": "preprocess.bandpass_iir.gpass",
    "preprocess.iir.attenuation_db": "preprocess.bandpass_iir.gstop",
    "preprocess.iir.family": "preprocess.bandpass_iir.ftype",
    **{f"preprocess.wavelet.{ours}": f"*.wavelet.{key}" for key, ours in _WAVELET_KEYS.items()},
    "frames.time_range": "preprocess.plot.time_range",
    "frames.folder": "preprocess.plot.plot_dir",
    **{f"stft.{key}": f"preprocess.stft.{key}" for key in ("nfft", "overlap", "window", "detrend")},
    "analysis.pairs.ref": "analysis.*.ref_channels",
    "analysis.pairs.cmp": "analysis.*.cmp_channels",
}

# Whoever asks for one of these statistics is told that its numbers differ from Delta's.
_DIFFERENCES = {
    "coherence": (
        "coherence is the paper's, from the averaged cross-spectrum. What Delta calls coherence is "
        "the statistic phase_locking, which is lower."
    ),
    "cross_phase": (
        "cross_phase is the angle of the mean cross-spectrum, and not the mean of the angles as on "
        "Delta's CPUs."
    ),
}


def is_delta(content: Mapping[str, Any]) -> bool:
    return "diagnostic" in content


def translate(
    content: Mapping[str, Any], folder: Path, source: Mapping[str, Any], *, is_watch: bool
) -> tuple[dict[str, Any], DeltaRemarks]:
    """Return our settings by dotted key, and remarks for the user on how they came about.

    Relative paths start from `folder`. `source` has the user's overrides of our section `source`,
    since an input that is given there replaces Delta's and names the store.
    """
    root, result = _Table(content), _Translation()
    diagnostic = root.table("diagnostic")
    if (kind := diagnostic.get("name", str, "kstarecei")).lower() != "kstarecei":
        raise InputError(
            f"The Delta configuration's diagnostic.name is '{kind}', and only kstarecei is known. "
            "Other diagnostics are read as generic files, with settings of Intershot's own."
        )
    if "task_list" in content:
        raise InputError(
            "This Delta configuration has a task_list, which only Delta's early versions read. "
            "Write it as their later `analysis` section."
        )
    stream_name = _translate_input(root, folder, result, has_input="path" in source)
    given_input = str(source.get("path") or "")
    name = Path(given_input).stem if given_input and "://" not in given_input else stream_name
    _translate_storage(root.table("storage"), "" if is_watch else f"{name}.zarr", result)
    _translate_preprocess(root.table("preprocess"), result)
    _translate_analysis(root.table("analysis"), result)
    if unread := root.unread():
        result.notes.append(
            "These keys are ignored, as they are switched off or are no settings of Delta's: "
            f"{', '.join(unread)}."
        )
    read = root.read()
    keys = {
        ours: " or ".join(found)
        for ours, pattern in _SOURCES.items()
        if (found := [key for key in read if fnmatchcase(key.lower(), pattern)])
    }
    return result.settings, DeltaRemarks(tuple(result.notes), keys)


@dataclass
class _Translation:
    """Our settings by dotted key, and the notes for the user, as far as they are translated."""

    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def set(self, section: str, **values: Any) -> None:
        """Set keys of one section. A value of None leaves our default."""
        for key, value in values.items():
            if value is not None:
                self.settings[f"{section}.{key}"] = value


class _Table:
    """A JSON object of Delta's, which checks its values' types and remembers which were read."""

    def __init__(self, content: Mapping[str, Any], prefix: str = "") -> None:
        self._content, self._prefix = content, prefix
        # Each key that was read is here, with its table if it was read as one.
        self._read: dict[str, _Table | None] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._content)

    def table(self, key: str) -> "_Table":
        """Return the object under `key`, or an empty one if there is none."""
        table = self._read.get(key) or _Table(self.get(key, Mapping, {}), f"{self._prefix}{key}.")
        self._read[key] = table
        return table

    def get(self, key: str, kind: type | UnionType = object, default: Any = None) -> Any:
        """Return a value, which must be of this `kind`. An int may be written "5" or 5.0."""
        self._read.setdefault(key, None)
        value = self._content.get(key)
        if value is None:
            if default is _REQUIRED:
                raise InputError(f"The Delta configuration lacks {self._prefix}{key}.")
            return default
        if kind is int and isinstance(value, str | float):
            digits = str(value).removesuffix(".0")
            if digits.isdecimal():
                return int(digits)
        if not isinstance(value, kind):
            raise self.bad_value(key, _TYPES_IN_WORDS.get(kind, "an object"))
        return value

    def skip(self, *keys: str) -> None:
        """Count keys as read that change no result, so that the user is not told about them."""
        self._read |= dict.fromkeys(keys)

    def bad_value(self, key: str, wanted: str) -> InputError:
        """Return the error for a value that is not what `wanted` describes."""
        value = json.dumps(self._content.get(key), default=str)[:100]
        return InputError(
            f"In the Delta configuration, {self._prefix}{key} is {value}, and should be {wanted}."
        )

    def read(self) -> list[str]:
        """Return the dotted keys that are there and were read, here and in the tables within."""
        keys = [f"{self._prefix}{key}" for key in self._read if key in self._content]
        return keys + [key for table in self._read.values() if table for key in table.read()]

    def unread(self) -> list[str]:
        """Return the dotted keys that nobody has read, here and in the tables within."""
        keys = [f"{self._prefix}{key}" for key in self._content if key not in self._read]
        for table in self._read.values():
            if table is not None:
                keys += table.unread()
        return keys


def _translate_input(root: _Table, folder: Path, result: _Translation, *, has_input: bool) -> str:
    """Translate `diagnostic` and `transport_rx`, and return Delta's name for its stream."""
    diagnostic = root.table("diagnostic")
    source = diagnostic.table("datasource")
    source.skip("datatype")
    shot, device = diagnostic.get("shotnr", int), diagnostic.get("dev", str)
    ranges, n_chunks = _channel_ranges(source), source.get("num_chunks", int)
    result.set("source.expect", shot=shot, device=device)
    result.set(
        "source",
        chunk_size=source.get("chunk_size", int),
        max_chunks=n_chunks,
        channels=ranges,
        dark_window=source.get("t_norm", list),
    )
    result.set("stream", expected_chunks=n_chunks)
    first_range = ranges[0] if ranges else _WHOLE_CAMERA
    stream_name = f"KSTAR_{shot or 0:05d}_ECEI_{device or ''}_{first_range}"
    file, transport = source.get("source_file", str), root.table("transport_rx")
    root.skip("transport_tx")  # only Delta's generator reads it
    if has_input:
        root.skip("transport_rx")
    elif transport.get("engine", str, "bp4").lower() not in _FILE_ENGINES:
        _translate_stream(transport, stream_name, result)
    else:
        root.skip("transport_rx")
        # Delta's generator copies the source file into a BP file, which may be all that is here.
        names = filter(None, (file, f"{stream_name}.bp", stream_name))
        found = (name for name in names if os.access(folder / expand_path(name), os.R_OK))
        result.set("source", path=next(found, file))
    return stream_name


def _channel_ranges(source: _Table) -> list[str] | None:
    """Return `channel_range` without the device's letters, since the file decides the device."""
    given = source.get("channel_range")
    if given is None:
        return None
    texts = [given] if isinstance(given, str) else given
    is_list = isinstance(texts, list) and len(texts) > 0
    if is_list and len(texts) > N_ROWS * N_COLUMNS:
        raise source.bad_value("channel_range", "no longer than the camera has channels")
    if not (is_list and all(rectangle(str(text).upper()) for text in texts)):
        raise source.bad_value("channel_range", f'rectangles such as ["{_WHOLE_CAMERA}"]')
    return ["".join(sign for sign in str(text) if not sign.isalpha()) for text in texts]


def _translate_stream(transport: _Table, stream_name: str, result: _Translation) -> None:
    engine, params = transport.get("engine", str).lower(), transport.table("params")
    # ADIOS2 takes its parameters in any letter case. Three are ours, and the rest are passed on.
    spellings = {key.lower(): key for key in params}
    host_key, port_key, timeout_key = (
        spellings.pop(key.lower(), key) for key in ("IPAddress", "Port", "Timeout")
    )
    if engine == "dataman":
        host, port = params.get(host_key, str, _REQUIRED), params.get(port_key, int, _REQUIRED)
        path = f"dataman://{host}:{port}/{stream_name}"
    elif engine == "sst":
        path = f"{stream_name}.sst"
        params.skip(host_key, port_key)
    else:
        raise transport.bad_value("engine", "BP4, BP5, SST or DataMan")
    passed_on = {key: params.get(key) for key in spellings.values()}
    result.set("source", path=path)
    result.set("stream", timeout=params.get(timeout_key), parameters=passed_on)
    result.notes.append(f"The input is transport_rx's stream, {path}. An INPUT would win over it.")


def _translate_storage(storage: _Table, store_name: str, result: _Translation) -> None:
    """Put the store in Delta's output folder. Without a `store_name`, that folder is the output."""
    backend = storage.get("backend", str, "null").lower()
    storage.skip("datastore")
    datadir, basedir = storage.get("datadir", str), storage.get("basedir", str)
    folder = (basedir or datadir) if backend == "numpy" else (datadir or basedir)
    result.set("store", path=str(Path(folder or escape_path(Path.cwd()), store_name)))
    kind = {"mongo": "Mongo", "numpy": "NumPy"}.get(backend, backend)
    result.notes.append(f"Delta's {kind} storage becomes a Zarr store.")


def _translate_preprocess(section: _Table, result: _Translation) -> None:
    """Translate the filters, the plot and the STFT, which Delta applies in the order listed."""
    keys = list(section)
    steps = [key for key in keys if key in _STEPS]
    translators = {"bandpass_fir": _butterworth, "bandpass_iir": _iir, "wavelet": _wavelet}
    for key in steps:
        result.settings[f"preprocess.{_STEPS[key]}"] = translators[key](section.table(key))
    if len(steps) > 1:
        result.set("preprocess", sequence=[_STEPS[key] for key in steps])
    if "plot" in keys:
        n_before = sum(keys.index(key) < keys.index("plot") for key in steps)
        _translate_plot(section.table("plot"), n_before, len(steps), result)
    if "stft" in keys:
        _translate_stft(section.table("stft"), result)
        if late := [key for key in steps if keys.index(key) > keys.index("stft")]:
            result.notes.append(f"{late[0]} is applied before the STFT, though it is listed after.")
        return
    # auto_power is stored even if Delta has no STFT, so the segments must fit the chunks.
    chunk_size = result.settings.get("source.chunk_size")
    if chunk_size is not None and chunk_size < _LEAST_CHUNK_FOR_DEFAULT_NFFT:
        result.set("stft", nfft=max(2, chunk_size // 2))


def _butterworth(step: _Table) -> dict[str, Any]:
    cutoff, kind = _band_edges(step, "Wn"), step.get("btype", str, "lowpass").lower()
    return {
        "cutoff": cutoff,
        "type": _FILTER_TYPES.get(kind, kind),
        "order": step.get("N", int, _REQUIRED),
        "units": "nyquist",
    }


def _iir(step: _Table) -> dict[str, Any]:
    family = step.get("ftype", str, "ellip").lower()
    return {
        "passband": _band_edges(step, "wp"),
        "stopband": _band_edges(step, "ws"),
        "ripple_db": step.get("gpass", _Number, _REQUIRED),
        "attenuation_db": step.get("gstop", _Number, _REQUIRED),
        "family": _FILTER_FAMILIES.get(family, family),
        "units": "nyquist",
    }


def _band_edges(step: _Table, key: str) -> list[float]:
    """Return a filter's edges as fractions of the Nyquist frequency.

    As in SciPy, they are already such fractions unless the step has a sample rate `fs`.
    """
    step.skip("output")
    if step.get("analog"):
        raise step.bad_value("analog", "false")
    given, rate = step.get(key, default=_REQUIRED), step.get("fs", _Number) or 2
    edges = given if isinstance(given, list) else [given]
    if not all(isinstance(edge, _Number) and 0 < 2 * edge < rate for edge in edges):
        raise step.bad_value(key, f"above 0 and below the Nyquist frequency, which is {rate / 2:g}")
    return [2 * edge / rate for edge in edges]


def _wavelet(step: _Table) -> dict[str, Any]:
    step.skip("rescale_sigma")  # it acts on integer images only
    values = {ours: step.get(key) for key, ours in _WAVELET_KEYS.items()}
    return {key: value for key, value in values.items() if value is not None}


def _translate_plot(plot: _Table, n_steps_before: int, n_steps: int, result: _Translation) -> None:
    """Translate `plot` into frames, which show the signal before all steps or after them all."""
    result.set(
        "frames",
        time_range=plot.get("time_range", list, _REQUIRED),
        folder=plot.get("plot_dir", str),
        preprocessed=n_steps_before > 0 or n_steps == 0,
    )
    if 0 < n_steps_before < n_steps:
        result.notes.append("The plot's frames show the signal after all steps of preprocess.")


def _translate_stft(stft: _Table, result: _Translation) -> None:
    stft.skip("noverlap", "full")
    window, detrend = stft.get("window"), stft.get("detrend")
    result.set("source.expect", sample_rate=stft.get("fs", _Number))
    result.set(
        "stft",
        nfft=stft.get("nfft", int),
        overlap=stft.get("overlap", _Number),
        window=_WINDOWS.get(str(window).lower(), window),
        detrend="none" if detrend is False else detrend,
    )


def _translate_analysis(section: _Table, result: _Translation) -> None:
    """Translate the tasks. Each has its own pairs in Delta, but our statistics share theirs."""
    wanted: set[str] = set()
    pair_lists: list[dict[str, Any]] = []
    for key in section:
        task = re.sub(r"_c[uy]$", "", key.lower())  # the CUDA and Cython forms are the same task
        if key == "null":  # this task stores the preprocessed signal
            section.skip(key)
            result.set("preprocess", keep=True)
        elif task in _TASKS:
            wanted.update(_TASKS[task])
            pairs = _pairs(section.table(key))
            if pairs not in pair_lists:
                pair_lists.append(pairs)
    result.set("analysis", statistics=[name for name in DEFAULT_STATISTICS if name in wanted])
    channels = result.settings.get("source.channels", [_WHOLE_CAMERA])
    if pair_lists and not any(_has_every_pair(pairs, channels) for pairs in pair_lists):
        result.set("analysis", pairs=pair_lists[0] if len(pair_lists) == 1 else pair_lists)
    if len(pair_lists) > 1:
        result.notes.append(
            "The tasks name different pairs. Each statistic is stored for them all."
        )
    result.notes += [text for name, text in _DIFFERENCES.items() if name in wanted]


def _pairs(task: _Table) -> dict[str, Any]:
    task.skip("channel_chunk_size")
    ref, cmp = _rectangle(task, "ref_channels"), _rectangle(task, "cmp_channels")
    return {"ref": [ref], "cmp": [cmp], "both_orders": False}


def _rectangle(task: _Table, key: str) -> str:
    """Turn a task's corners, such as [1, 1, 24, 8], into our rectangle, such as 0101-2408."""
    corners = task.get(key, list, _WHOLE_CAMERA_CORNERS)
    are_numbers = all(type(number) is int and 0 < number < 100 for number in corners)
    if are_numbers and len(corners) == 4 and corners[0] <= corners[2] and corners[1] <= corners[3]:
        return "{:02d}{:02d}-{:02d}{:02d}".format(*corners)
    raise task.bad_value(key, "[first row, first column, last row, last column], counted from 1")


def _has_every_pair(pairs: dict[str, Any], channels: list[str]) -> bool:
    return _cells(channels) <= _cells(pairs["ref"]) & _cells(pairs["cmp"])


def _cells(rectangles: list[str]) -> set[tuple[int, int]]:
    """Return the row and the column of every channel in these rectangles."""
    cells: set[tuple[int, int]] = set()
    for text in rectangles:
        if parsed := rectangle(text):
            cells.update(parsed[1])
    return cells
