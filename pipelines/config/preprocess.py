"""The `[preprocess]` settings. A step takes place if its table is given."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from intershot.pipelines.config.types import ANY_CASE, Choice, Integer, Number, Section, as_names

# This also limits the order that SciPy may choose for an `iir` filter.
MAX_ORDER = 40

Step = Literal["butterworth", "iir", "wavelet"]
STEPS: tuple[Step, ...] = ("butterworth", "iir", "wavelet")


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _require_one_or_two_rising(edges: tuple[float, ...]) -> tuple[float, ...]:
    if not (len(edges) in (1, 2) and edges[0] > 0 and list(edges) == sorted(set(edges))):
        raise ValueError("it should be a frequency above 0, or two: [low, high]")
    return edges


Edges = Annotated[
    tuple[Number, ...], BeforeValidator(_as_list), AfterValidator(_require_one_or_two_rising)
]
Units = Annotated[
    Literal["hz", "nyquist"],
    ANY_CASE,
    Field(description="Frequencies are in hz, or with nyquist fractions of the Nyquist frequency."),
]
Decibels = Annotated[Number, Field(gt=0, le=300)]


class ButterworthConfig(Section):
    cutoff: Edges = Field(
        description="The filter cuts off at this frequency, or at [low, high] for a band.",
        examples=[[5000, 50_000]],
    )
    type: Annotated[Literal["bandpass", "bandstop", "lowpass", "highpass"], ANY_CASE] = Field(
        "bandpass", description="The filter is a bandpass, bandstop, lowpass or highpass."
    )
    order: Integer = Field(
        4, ge=1, le=MAX_ORDER, description=f"The filter has this order, at most {MAX_ORDER}."
    )
    units: Units = "hz"

    @model_validator(mode="after")
    def _check_cutoff_suits_type(self) -> Self:
        if self.type.startswith("band") != (len(self.cutoff) == 2):
            raise ValueError(
                "bandpass and bandstop need two frequencies as cutoff, lowpass and highpass one"
            )
        return self


class IirConfig(Section):
    passband: Edges = Field(
        description="The pass band has its edge at this frequency, or its edges at [low, high].",
        examples=[[5000, 20_000]],
    )
    stopband: Edges = Field(
        description="The stop band has its edge at this frequency, or its edges at [low, high].",
        examples=[[4000, 22_000]],
    )
    ripple_db: Decibels = Field(
        1.0, description="One pass of the filter loses at most this many dB in the pass band."
    )
    attenuation_db: Decibels = Field(
        40.0, description="One pass of the filter damps the stop band by at least this many dB."
    )
    family: Annotated[Literal["ellip", "butter", "cheby1", "cheby2"], ANY_CASE] = Field(
        "ellip", description="The filter is of SciPy's family ellip, butter, cheby1 or cheby2."
    )
    units: Units = "hz"


class WaveletConfig(Section):
    name: Choice = Field("db1", description="This names one of PyWavelets' discrete wavelets.")
    method: Annotated[Literal["bayesshrink", "visushrink"], ANY_CASE] = Field(
        "bayesshrink", description="The threshold is chosen by bayesshrink or by visushrink."
    )
    mode: Annotated[Literal["soft", "hard"], ANY_CASE] = Field(
        "soft", description="The thresholding is soft or hard."
    )
    levels: Annotated[Integer, Field(ge=1, le=30)] | None = Field(
        None,
        description="The transform has this many levels, by default three fewer than fit a chunk.",
        examples=[5],
    )


class PreprocessConfig(Section):
    keep: bool = Field(
        False, description="Also store the signal after these steps, as `preprocessed`."
    )
    sequence: Annotated[tuple[Annotated[Step, ANY_CASE], ...], BeforeValidator(as_names)] = Field(
        STEPS, description="The steps that are given take place in this order."
    )
    butterworth: ButterworthConfig | None = Field(
        None,
        description="Apply a Butterworth filter forwards and backwards, which shifts no phase.",
        examples=[{"cutoff": [5000, 50_000], "order": 4}],
    )
    iir: IirConfig | None = Field(
        None,
        description="Apply a zero-phase filter that is designed from its pass band and stop band.",
        examples=[{"passband": [5000, 20_000], "stopband": [4000, 22_000]}],
    )
    wavelet: WaveletConfig | None = Field(
        None,
        description="Denoise each channel in time, by thresholding its wavelet coefficients.",
        examples=[{"name": "db5", "levels": 5}],
    )

    @property
    def steps(self) -> list[Step]:
        """The steps that take place, in order. Any that `sequence` leaves out come last."""
        in_order = dict.fromkeys((*self.sequence, *STEPS))
        return [step for step in in_order if getattr(self, step)]
