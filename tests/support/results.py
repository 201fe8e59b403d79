"""Compute what a run would store, without a cluster, to compare two forms of one input."""

import numpy as np

from intershot.pipelines.analysis.chunk import ChunkAnalyser
from intershot.pipelines.analysis.plan import plan_analysis
from intershot.pipelines.analysis.window import make_window
from intershot.pipelines.config.loading import load_config
from intershot.pipelines.readers import open_source

# These are stored as integers, so rounding may change them by 1.
PACKED = ("coherence", "cross_phase", "cross_correlation")


def results_of(path, settings=None, config=None):
    """Return each stored variable, with one row for each chunk, and the reader's metadata."""
    config = load_config(config, {"source.path": str(path)}, settings or {})
    with open_source(config.source) as source:
        diagnostic, spans = source.diagnostic, source.spans
        analysis = plan_analysis(config, diagnostic, make_window(config.stft), 1.0)
        choices = config.analysis.adaptive, config.analysis.backend
        analyser, rows = ChunkAnalyser(analysis, len(analysis.ref), *choices), []
        for chunk in source.chunks(range(len(spans))):
            results = analyser.analyse(chunk.samples)
            rows.append(results.rows | results.by_channel | next(results.pair_groups, {}))
    return {name: np.array([row[name] for row in rows]) for name in rows[0]} | {
        "channel": diagnostic.channels,
        "positions": np.full(1, np.nan) if diagnostic.positions is None else diagnostic.positions,
        "t_start": np.array([span.t_start for span in spans]),
        "frequency": analysis.frequencies,
        "notes": " ".join(diagnostic.notes),
    }


def assert_same_results(found, clean, *, but=(), rounded=False):
    """Compare bit for bit, except for the notes and the names in `but`.

    `rounded` allows the last digit to differ, for a form that changes the arithmetic.
    """
    assert found.keys() == clean.keys()
    for name in found.keys() - {"notes", *but}:
        if name in ("t_start", "positions"):
            np.testing.assert_allclose(found[name], clean[name], 0, 1e-7, err_msg=name)
        elif not rounded or name == "channel":
            np.testing.assert_array_equal(found[name], clean[name], err_msg=name)
        elif name in PACKED:
            np.testing.assert_allclose(found[name], clean[name], 0, 1, err_msg=name)
        else:
            np.testing.assert_allclose(found[name], clean[name], 1e-5, err_msg=name)
