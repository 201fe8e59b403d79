"""The `[preprocess]` settings. A step takes place if its table is given."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from intershot.pipelines.config.types import ANY_CASE, Choice, Integer, Number, Section, as_names

MAX_ORDER = 40

Step = Literal["butterworth", "iir", "wavelet"]
STEPS: tuple[Step, ...] = ("butterworth", "iir", "wavelet")


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _one_or_rising(edges: tuple[float, ...]) -> tuple[float, ...]:
    if not (len(edges) in (1, 2) and edges[0] > 0 and list(edges) == sorted(set(edges))):
        raise ValueError("it should be a frequency above 0, or two: [low, high]")
    return edges


Edges = Annotated[tuple[Number, ...], BeforeValidator(_as_list), AfterValidator(_one_or_rising)]
Units = Annotated[Literal["hz", "nyquist"], ANY_CASE]
Decibels = Annotated[Number, Field(gt=0, le=300)]


class ButterworthConfig(Section):
    cutoff: Edges
    type: Annotated[Literal["bandpass", "bandstop", "lowpass", "highpass"], ANY_CASE] = "bandpass"
    order: Integer = Field(4, ge=1, le=MAX_ORDER)
    units: Units = "hz"

    @model_validator(mode="after")
    def _has_its_edges(self) -> Self:
        if self.type.startswith("band") != (len(self.cutoff) == 2):
            raise ValueError(
                "bandpass and bandstop need two frequencies as cutoff, lowpass and highpass one"
            )
        return self


class IirConfig(Section):
    passband: Edges
    stopband: Edges
    ripple_db: Decibels = 1.0
    attenuation_db: Decibels = 40.0
    family: Annotated[Literal["ellip", "butter", "cheby1", "cheby2"], ANY_CASE] = "ellip"
    units: Units = "hz"


class WaveletConfig(Section):
    name: Choice = "db1"
    method: Annotated[Literal["bayesshrink", "visushrink"], ANY_CASE] = "bayesshrink"
    mode: Annotated[Literal["soft", "hard"], ANY_CASE] = "soft"
    levels: Annotated[Integer, Field(ge=1, le=30)] | None = None


class PreprocessConfig(Section):
    keep: bool = False
    sequence: Annotated[tuple[Annotated[Step, ANY_CASE], ...], BeforeValidator(as_names)] = STEPS
    butterworth: ButterworthConfig | None = None
    iir: IirConfig | None = None
    wavelet: WaveletConfig | None = None

    @property
    def steps(self) -> list[Step]:
        """Those that take place, in order. Any that `sequence` leaves out come last."""
        return [it for it in dict.fromkeys((*self.sequence, *STEPS)) if getattr(self, it)]
