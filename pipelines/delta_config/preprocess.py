"""Delta's `preprocess` section: filters, wavelets, plots and the STFT, in the order of its keys."""

from typing import Any

from intershot.pipelines.delta_config.tables import REQUIRED, Number, Table, Translation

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
