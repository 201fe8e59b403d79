"""Translate a configuration of Delta (Kube et al. 2020). docs/switching.md has the map."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import UnionType
from typing import Any

from intershot.kernels.statistics import DEFAULT_STATISTICS
from intershot.pipelines.core.channels import N_COLUMNS, N_ROWS, rectangle
from intershot.pipelines.core.errors import InputError
from intershot.pipelines.system.paths import expand_path

REQUIRED: Any = object()
Number = int | float
_KINDS = {str: "text", int: "a whole number", Number: "a number", list: "a list"}
_WHOLE_CAMERA = "0101-2408"
_FILE_ENGINES = ("bp", "bp3", "bp4", "bp5", "bpfile", "file", "filestream")
_STEPS = {"bandpass_fir": "butterworth", "bandpass_iir": "iir", "wavelet": "wavelet"}
_WINDOWS: dict[str, Any] = {"rectwin": "boxcar", "hamm": "hamming", "kaiser": ["kaiser", 30]}
# SciPy's short forms, which Delta passes on.
_FILTER_TYPES = {
    **dict.fromkeys(("band", "pass", "bp"), "bandpass"),
    **dict.fromkeys(("stop", "bands", "bs"), "bandstop"),
    **dict.fromkeys(("low", "l", "lp"), "lowpass"),
    **dict.fromkeys(("high", "h", "hp"), "highpass"),
}
_FAMILIES = {
    **dict.fromkeys(("elliptic", "cauer"), "ellip"),
    **dict.fromkeys(("chebyshev1", "chebyshevi"), "cheby1"),
    **dict.fromkeys(("chebyshev2", "chebyshevii"), "cheby2"),
    "butterworth": "butter",
}
_LEAST_CHUNK_FOR_USUAL_NFFT = 768
_TASKS = {
    "crosspower": ["cross_power"],
    "coherence": ["coherence"],
    "crossphase": ["cross_phase"],
    "crosscorr": ["cross_correlation"],
    "spectral_gap": ["cross_power", "coherence", "cross_phase"],
}
_OUTER_CORNERS = [1, 1, N_ROWS, N_COLUMNS]
_DEFINITIONS = {
    "coherence": (
        "coherence is the paper's, from the averaged cross-spectrum. What Delta calls coherence is "
        "the statistic phase_locking, which is lower."
    ),
    "cross_phase": (
        "cross_phase is the angle of the mean cross-spectrum, and not the mean of the angles as on "
        "Delta's CPUs."
    ),
}


@dataclass
class Translation:
    settings: dict[str, Any] = field(default_factory=dict)
    """By dotted key."""
    notes: list[str] = field(default_factory=list)

    def set(self, section: str, **values: Any) -> None:
        self.settings |= {f"{section}.{key}": it for key, it in values.items() if it is not None}


class Table:
    def __init__(self, content: Mapping[str, Any], path: str = "") -> None:
        self._content, self._path = content, path
        self._read: dict[str, Table | None] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._content)

    def table(self, key: str) -> "Table":
        """Empty if it is absent."""
        table = self._read.get(key) or Table(self.get(key, Mapping, {}), f"{self._path}{key}.")
        self._read[key] = table
        return table

    def get(self, key: str, kind: type | UnionType = object, default: Any = None) -> Any:
        self._read.setdefault(key, None)
        value = self._content.get(key)
        if value is None and default is REQUIRED:
            raise InputError(f"The Delta configuration lacks {self._path}{key}.")
        if (
            kind is int
            and isinstance(value, str | float)
            and str(value).removesuffix(".0").isdecimal()
        ):
            return int(str(value).removesuffix(".0"))
        if not isinstance(value, kind) and value is not None:
            raise self.refusal(key, _KINDS.get(kind, "an object"))
        return default if value is None else value

    def skip(self, *keys: str) -> None:
        """These change no result."""
        self._read |= dict.fromkeys(keys)

    def refusal(self, key: str, wanted: str) -> InputError:
        value = json.dumps(self._content.get(key), default=str)[:100]
        return InputError(
            f"In the Delta configuration, {self._path}{key} is {value}, and should be {wanted}."
        )

    def unread(self) -> list[str]:
        own = [f"{self._path}{key}" for key in self._content if key not in self._read]
        return own + [key for table in self._read.values() if table for key in table.unread()]


def is_delta(content: Mapping[str, Any]) -> bool:
    return "diagnostic" in content


def translate(
    content: Mapping[str, Any], folder: Path, source: Mapping[str, Any], *, is_watch: bool
) -> Translation:
    """`folder` is where its relative paths begin. `source` has the overrides of that section."""
    root, result = Table(content), Translation()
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
    stream = translate_input(root, folder, result, has_input="path" in source)
    given = str(source.get("path") or "")
    name = Path(given).stem if given and "://" not in given else stream
    translate_storage(root.table("storage"), "" if is_watch else f"{name}.zarr", result)
    translate_preprocess(root.table("preprocess"), result)
    translate_analysis(root.table("analysis"), result)
    if unread := root.unread():
        result.notes.append(f"Switched off, or no setting of Delta's: {', '.join(unread)}.")
    return result


def translate_input(root: Table, folder: Path, result: Translation, *, has_input: bool) -> str:
    """Gives the name of Delta's stream."""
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
    stream = f"KSTAR_{shot or 0:05d}_ECEI_{device or ''}_{(ranges or [_WHOLE_CAMERA])[0]}"
    file, transport = source.get("source_file", str), root.table("transport_rx")
    root.skip("transport_tx")  # the generator's
    if has_input:
        root.skip("transport_rx")
    elif transport.get("engine", str, "bp4").lower() not in _FILE_ENGINES:
        _translate_stream(transport, stream, result)
    else:
        root.skip("transport_rx")
        # Delta's generator copies the source file into a BP file, which may be all that is here.
        names = filter(None, (file, f"{stream}.bp", stream))
        found = (name for name in names if os.access(folder / expand_path(name), os.R_OK))
        result.set("source", path=next(found, file))
    return stream


def translate_storage(storage: Table, name: str, result: Translation) -> None:
    """`name` is the store's, or empty for a folder of stores."""
    backend = storage.get("backend", str, "null").lower()
    storage.skip("datastore")
    folders = [storage.get(key, str) for key in ("datadir", "basedir")]
    folder = next(filter(None, folders[::-1] if backend == "numpy" else folders), None)
    result.set("store", path=str(Path(folder or Path.cwd(), name)))
    kind = {"mongo": "Mongo", "numpy": "NumPy"}.get(backend, backend)
    result.notes.append(f"Delta's {kind} storage becomes a Zarr store.")


def _channel_ranges(source: Table) -> list[str] | None:
    """Without a device's letters, since the file has the last word on those."""
    given = source.get("channel_range")
    texts = [given] if isinstance(given, str) else given
    if texts is None:
        return None
    if not (isinstance(texts, list) and texts and all(rectangle(str(it).upper()) for it in texts)):
        raise source.refusal("channel_range", f'rectangles such as ["{_WHOLE_CAMERA}"]')
    return ["".join(sign for sign in str(text) if not sign.isalpha()) for text in texts]


def _translate_stream(transport: Table, stream: str, result: Translation) -> None:
    engine, given = transport.get("engine", str).lower(), transport.table("params")
    keys = {key.lower(): key for key in given}
    host, port, timeout = (keys.pop(it.lower(), it) for it in ("IPAddress", "Port", "Timeout"))
    if engine == "dataman":
        path = (
            f"dataman://{given.get(host, str, REQUIRED)}:{given.get(port, int, REQUIRED)}/{stream}"
        )
    elif engine == "sst":
        path = f"{stream}.sst"
        given.skip(host, port)
    else:
        raise transport.refusal("engine", "BP4, BP5, SST or DataMan")
    parameters = {key: given.get(key) for key in keys.values()}
    result.set("source", path=path)
    result.set("stream", timeout=given.get(timeout), parameters=parameters)
    result.notes.append(f"The input is transport_rx's stream, {path}. An INPUT would win over it.")


def translate_preprocess(section: Table, result: Translation) -> None:
    keys = list(section)
    steps = [key for key in keys if key in _STEPS]
    translations = {"bandpass_fir": _butterworth, "bandpass_iir": _iir, "wavelet": _wavelet}
    for key in steps:
        result.settings[f"preprocess.{_STEPS[key]}"] = translations[key](section.table(key))
    if len(steps) > 1:
        result.set("preprocess", sequence=[_STEPS[key] for key in steps])
    if "plot" in keys:
        _frames(section.table("plot"), keys[: keys.index("plot")], steps, result)
    if "stft" in keys:
        _stft(section.table("stft"), result)
        if late := [key for key in steps if keys.index(key) > keys.index("stft")]:
            result.notes.append(f"{late[0]} is applied before the STFT, though it is listed after.")
    elif (size := result.settings.get("source.chunk_size", 10**4)) < _LEAST_CHUNK_FOR_USUAL_NFFT:
        result.set("stft", nfft=max(2, size // 2))  # auto_power is stored in any case


def _butterworth(step: Table) -> dict[str, Any]:
    cutoff, kind = _edges(step, "Wn"), step.get("btype", str, "lowpass").lower()
    return {
        "cutoff": cutoff,
        "type": _FILTER_TYPES.get(kind, kind),
        "order": step.get("N", int, REQUIRED),
        "units": "nyquist",
    }


def _iir(step: Table) -> dict[str, Any]:
    family = step.get("ftype", str, "ellip").lower()
    return {
        "passband": _edges(step, "wp"),
        "stopband": _edges(step, "ws"),
        "ripple_db": step.get("gpass", Number, REQUIRED),
        "attenuation_db": step.get("gstop", Number, REQUIRED),
        "family": _FAMILIES.get(family, family),
        "units": "nyquist",
    }


def _edges(step: Table, key: str) -> list[float]:
    """As shares of the Nyquist frequency, which is what SciPy makes of an `fs`."""
    step.skip("output")
    if step.get("analog"):
        raise step.refusal("analog", "false")
    given, rate = step.get(key, default=REQUIRED), step.get("fs", Number) or 2
    edges = given if isinstance(given, list) else [given]
    if not all(isinstance(edge, Number) and 0 < 2 * edge < rate for edge in edges):
        raise step.refusal(key, f"above 0 and below the Nyquist frequency, which is {rate / 2:g}")
    return [2 * edge / rate for edge in edges]


def _wavelet(step: Table) -> dict[str, Any]:
    step.skip("rescale_sigma")  # it acts on integer images only
    names = {"name": "wavelet", "method": "method", "mode": "mode", "levels": "wavelet_levels"}
    return {ours: value for ours, key in names.items() if (value := step.get(key)) is not None}


def _frames(step: Table, before: list[str], steps: list[str], result: Translation) -> None:
    n_applied = len(set(before) & set(steps))
    result.set(
        "frames",
        time_range=step.get("time_range", list, REQUIRED),
        folder=step.get("plot_dir", str),
        preprocessed=n_applied > 0 or not steps,
    )
    if 0 < n_applied < len(steps):
        result.notes.append("The plot's frames show the signal after all steps of preprocess.")


def _stft(step: Table, result: Translation) -> None:
    step.skip("noverlap", "full")
    window, detrend = step.get("window"), step.get("detrend")
    result.set("source.expect", sample_rate=step.get("fs", Number))
    result.set(
        "stft",
        nfft=step.get("nfft", int),
        overlap=step.get("overlap", Number),
        window=_WINDOWS.get(str(window).lower(), window),
        detrend="none" if detrend is False else detrend,
    )


def translate_analysis(section: Table, result: Translation) -> None:
    wanted, tables = set(), []
    for key in section:
        if key == "null":
            section.skip(key)
            result.set("preprocess", keep=True)
        elif names := _TASKS.get(re.sub(r"_c[uy]$", "", key.lower())):
            wanted |= set(names)
            tables.append(_pairs(section.table(key)))
    statistics = [name for name in DEFAULT_STATISTICS if name in wanted]
    tables = [table for at, table in enumerate(tables) if table not in tables[:at]]
    result.set("analysis", statistics=statistics)
    if tables and not any(_is_every_pair(table, result) for table in tables):
        result.set("analysis", pairs=tables[0] if len(tables) == 1 else tables)
    if len(tables) > 1:
        result.notes.append(
            "The tasks name different pairs. Each statistic is stored for them all."
        )
    result.notes += [text for name, text in _DEFINITIONS.items() if name in wanted]


def _pairs(task: Table) -> dict[str, Any]:
    task.skip("channel_chunk_size")
    ref, cmp = (_rectangle(task, key) for key in ("ref_channels", "cmp_channels"))
    return {"ref": [ref], "cmp": [cmp], "both_orders": False}


def _rectangle(task: Table, key: str) -> str:
    corners = task.get(key, list, _OUTER_CORNERS)
    is_whole = len(corners) == 4 and all(type(it) is int and 0 < it < 100 for it in corners)
    if not (is_whole and corners[0] <= corners[2] and corners[1] <= corners[3]):
        raise task.refusal(key, "[first row, first column, last row, last column], counted from 1")
    return "{:02d}{:02d}-{:02d}{:02d}".format(*corners)


def _is_every_pair(table: dict[str, Any], result: Translation) -> bool:
    def cells(texts: list[str]) -> set[tuple[int, int]]:
        return {cell for text in texts for cell in (rectangle(text) or ("", []))[1]}

    channels = cells(result.settings.get("source.channels", [f"0101-{N_ROWS}0{N_COLUMNS}"]))
    return channels <= cells(table["ref"]) & cells(table["cmp"])
