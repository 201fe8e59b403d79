"""Describes, once, the parameters that the accessor's methods and the plots share.

A line such as `$time` in a method's docstring stands for the entry of that name below, and `help()`
shows the full text.
"""

import inspect
from string import Template
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)

_PARAMETERS = {
    "pair": """
        ref, cmp : str or int
            Two channels, such as "GT1203" or "1203". They may be in either order, and their pair
            need not be stored. The phase is positive when `cmp` lags `ref`.
    """,
    "spectrogram_channels": """
        ref : str, int or None
            A channel, such as "GT1203" or "1203". None gives the mean power of all channels.
        cmp : str, int or None
            A second channel, for the cross-power with `ref`. None gives the power of `ref`.
    """,
    "reference": """
        ref : str or int
            The reference channel, such as "GT1203" or "1203". It need not be among `channels`.
    """,
    "optional_reference": """
        ref : str, int or None
            The channel that each of `channels` is compared with, such as "GT1203". None compares
            each channel with the next one up.
    """,
    "wavenumber_pairs": """
        ref, cmp : str, int, list of those, or None
            The two channels of each pair, in lists of the same length. The wavenumber is positive
            from `ref` to `cmp`. If both are None, the pairs are the vertical neighbours among
            `channels`, and the wavenumber is positive upward.
    """,
    "bicoherence_channels": """
        ref : str or int
            The channel that is taken at f1 and at f2, such as "GT1203" or "1203".
        cmp : str, int or None
            The channel that is taken at f1 + f2. None takes `ref` itself.
    """,
    "time": """
        time : (float, float), float or None
            (start, end) in s, with None for an open end, or one time. It selects the chunks whose
            centres lie in it or, if there are none, those that it touches. None selects all.
    """,
    "sample_time": """
        time : (float, float), float or None
            (start, end) in s, with None for an open end. It selects exactly the samples with
            start <= t < end. One time selects its whole chunk, and None selects all.
    """,
    "times": """
        time : (float, float), float, list of (float, float), or None
            (start, end) in s, with None for an open end, or one time. It selects the chunks whose
            centres lie in it or, if there are none, those that it touches. None selects all.
            A list or an (n, 2) array of spans, as from `phase_windows`, selects exactly their
            samples. The segments lie wholly within the spans, and are shortened to fit unless
            `nfft` is given. The attributes `n_spans` and `n_too_short` say how many were used.
    """,
    "sample_times": """
        time : (float, float), float, list of (float, float), or None
            (start, end) in s, with None for an open end. It selects exactly the samples with
            start <= t < end. One time selects its whole chunk, and None selects all.
            With a list or an (n, 2) array of spans, as from `phase_windows`, the segments lie
            wholly within the spans, and are shortened to fit unless `nfft` is given.
    """,
    "moments_time": """
        time : (float, float), float, list of (float, float), or None
            (start, end) in s, with None for an open end. It selects exactly the samples with
            start <= t < end, and one time selects its whole chunk. None selects the chunks with
            plasma, except those next to a dark one, in which the plasma rises or falls.
            A list or an (n, 2) array of spans selects their samples, after the filter has run.
    """,
    "band": """
        band : (float, float), float or None
            (low, high) in Hz, inclusive and with None for an open end, or one frequency for its
            nearest bin. None selects all of the Dataset's frequencies.
    """,
    "correlation_band": """
        band : (float, float), float or None
            (low, high) in Hz, inclusive and with None for an open end, or one frequency. Only this
            part of the signals is correlated. None correlates the whole signals, unless the
            Dataset was narrowed to a band.
    """,
    "bicoherence_band": """
        band : (float, float), float or None
            The range of f1: (low, high) in Hz, inclusive and with None for an open end, or one
            frequency. None selects all of the Dataset's frequencies.
    """,
    "modes_band": """
        band : (float, float) or None
            (low, high) in Hz, with None for an open end. Only the modes whose path passes through
            it are kept, and the pick-up within it. None keeps all.
    """,
    "filter_band": """
        band : (float, float) or None
            (low, high) in Hz, with None for an open end. The raw signal is filtered to it, forwards
            and backwards, by a fourth-order Butterworth filter. None gives the signal as the run
            analysed it, with any preprocessing, unless the Dataset was narrowed to a band.
    """,
    "channels": """
        channels : str, int, list of those, or None
            Names such as "GT1203" or "1203", or ECEI rectangles such as "0101-2408". None selects
            all of the Dataset's channels.
    """,
    "nfft": """
        nfft : int or None
            A segment length in samples. The spectra are then computed anew from the raw signal,
            over exactly the samples of `time`. None uses the run's segments.
    """,
    "raw_nfft": """
        nfft : int or None
            The segment length in samples. None uses the run's.
    """,
    "spectrum_step": """
        step : float or None
            The time that each spectrum covers, in s. The spectra then come from the raw signal,
            over exactly the samples of `time`. None gives a spectrum for each chunk's length.
    """,
    "array_nfft": """
        nfft : int or None
            The segment length in samples. None uses the run's, unless that cannot resolve `band`
            or is too long for `time`.
    """,
    "array_step": """
        step : float or None
            The time that each column covers, in s. None takes eight segments, or as many more as
            keep the columns to 600.
    """,
    "frame_step": """
        step : float or None
            The time between frames, in s. None gives a frame for each sample.
    """,
    "denoising": """
        denoise : "svd", "wavelet" or None
            How to remove the noise that channels do not share. "svd" keeps the strongest spatial
            patterns. "wavelet" shrinks each frame's wavelets, and needs channels on a full grid or
            a line. None leaves the noise in.
        rank : int or None
            The number of patterns that "svd" keeps. None keeps those above the noise, by the
            threshold of Gavish and Donoho (2014).
    """,
    "phase_windows": """
        ref : str or int
            The channel that gives the mode's phase, such as a coil.
        band : (float, float)
            (low, high) in Hz. It must hold the mode throughout `time`, and none of its harmonics.
        phase : float
            The phase at the middle of each span, in rad: 0 at a crest of `ref`, and pi at a trough.
        width : float
            The range of phases in each span, in rad and up to 2 pi.
        time : (float, float), list of those, or None
            When the mode is there, in s. At other times the phase is the noise's. None takes all.
    """,
    "events": """
        events : list of float, dict, path, xarray.Dataset or None
            The events' times in s. The findings of `intershot.report`, the path of their JSON and
            the result of `modes` do too, also those of another diagnostic. None searches this shot.
        window : (float, float) or None
            (start, end) in s from each event, such as (-1e-3, 2e-3). None takes from a quarter of
            the usual time between the events before each, to half of that time after it.
        kind : "burst", "crash" or None
            Which of a report's events to take. An ELM is a burst. None needs all to be alike.
    """,
    "event_time": """
        time : (float, float), list of those, or None
            Only the events within this time are taken, in s. None takes all.
    """,
    "conditional_average": """
        ref : str, int or None
            The channel that gives the mode's phase, such as a coil. It may be outside `channels`.
        $events
        time : (float, float), list of those, or None
            The samples over which the mode is averaged, or the time within which the events must
            lie, in s. None takes all.
        band : (float, float) or None
            (low, high) in Hz. With `ref` it is the mode's band, and only finds the phase: the mean
            keeps the harmonics. Round events, the signal is filtered to it first.
        $channels
        step : float or None
            The time over which each lag is averaged, in s. None gives a lag for each sample.
        n_phases : int or None
            The number of phases in the cycle. None takes 32, or fewer if the samples are too few.
    """,
    "mode_profile": """
        ref : str, int or None
            The channel in which the mode is followed and which the phases refer to, such as a coil.
            None follows it in all channels, and refers to the one in which it is largest.
        $sample_times
        band : (float, float), float or None
            (low, high) in Hz, which holds the mode throughout `time`. None takes the band and the
            time of the strongest mode that `modes` finds.
        $channels
        $array_nfft
    """,
    "locked_n": """
        n : int
            The toroidal number. Its sign is only that of the phase and the frequency.
    """,
    "locked_options": """
        baseline : (float, float), list of those, or None
            The time in s in which n has no static field, also outside `time`. A mode may rotate in
            it. None takes the rotation before the lock or, without one, the first tenth of `time`.
        drift : bool
            Whether each channel's straight line through the baseline is subtracted, which removes
            an integrator's drift, or only its mean.
        integrate : bool or None
            Whether to integrate the signals. None does so if their units are a rate, such as T/s.
        step : float or None
            The time over which each value is averaged, in s. A mode that turns within a step
            averages out. None takes 10 µs or one sample, and more for a very long record.
    """,
    "confidence": """
        confidence : float
            The probability, between 0 and 1, that the coherence of unrelated signals stays below
            the significance level.
    """,
    "ax": """
        ax : matplotlib.axes.Axes or None
            Where to draw. None makes a new figure.
    """,
    "colorbar": """
        colorbar : bool
            False leaves out the colour bar, if the figure has one.
    """,
    "surfaces": """
        surfaces : bool, list of float, dict or None
            The flux surfaces to overlay, for a shot that has an `equilibrium`: values of q such as
            [1.5, 2], or {"q": 2, "rho_pol": [0.9, 1]}. False draws none. None or True draws a few
            round rho_pol and the last closed surface, and on a profile only that.
    """,
    "colour_style": """
        vmin, vmax : float or None
            The limits of the colours, in the units of the colour bar. None chooses them.
        cmap : str, matplotlib.colors.Colormap or None
            The colour map. None chooses one that suits the quantity.
        label, color : optional
            They have no effect here, and are accepted so that one style can serve every figure.
    """,
    "curve_style": """
        vmin, vmax, cmap : optional
            They have no effect here, and are accepted so that one style can serve every figure.
        label : str or None
            The curves' name in the legend. None names them after what they show.
        color : Matplotlib colour or None
            The curves' colour. None chooses it.
    """,
    "span_style": """
        label : str or None
            The spans' name in a legend. None adds no legend.
        color : Matplotlib colour or None
            The spans' colour. None chooses it.
    """,
    "map_colours": """
        cmap : str, matplotlib.colors.Colormap or None
            The colour map. None chooses one that suits the quantity.
        label : str or None
            The profile's name for a legend. Channels along a line give a profile, and not a map.
        color : Matplotlib colour or None
            The profile's colour. None takes the next colour of the axes.
    """,
    "map_limits": """
        vmin, vmax : float or None
            The limits of the colours, or of a profile's y axis, in the units that the figure shows:
            per cent for dT/T. None chooses them.
    """,
    "returns_ax": """
        matplotlib.axes.Axes
            The axes that were drawn in.
    """,
}
_ENTRIES = {name: inspect.cleandoc(text).rstrip() for name, text in _PARAMETERS.items()}
# An entry may be made of others.
_ENTRIES = {name: Template(text).substitute(_ENTRIES) for name, text in _ENTRIES.items()}


def fill_docstrings(cls: _Class) -> _Class:
    """Replace each `$name` in the docstrings of a class's methods by its description."""
    for method in vars(cls).values():
        if inspect.isfunction(method) and method.__doc__:
            method.__doc__ = Template(inspect.cleandoc(method.__doc__)).substitute(_ENTRIES)
    return cls
