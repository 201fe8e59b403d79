"""Finds fonts for letters that the figure's own font lacks, as in Korean or Chinese names.

Matplotlib would warn of each such letter whenever a figure is drawn or saved. The fonts are added
to the texts that need them, and the user's `rcParams` stay as they are.
"""

import functools
import logging
import math
import warnings
from collections.abc import Iterator

from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

# Matplotlib has this font since 3.11. It has a box for every letter, which shows its script.
_LAST_RESORT = "Last Resort High-Efficiency"
_ADVICE = (
    "No installed font has all the letters of {text!r}, so figures cannot show them. Install one "
    "that has, such as Noto Sans CJK for Korean, Chinese and Japanese, and start Python again."
)

_logger = logging.getLogger(__name__)
_has_advised = False


def watch(ax: Axes) -> None:
    """Have the texts of a user's axes covered at every drawing, so also a legend that comes later.

    If no font will do, the user is told so, once in a process.
    """
    if not _is_watched(ax):
        ax.add_artist(_Watcher(ax))


def cover(ax: Axes, *more: Text) -> None:
    """Give the fonts that they need to the axes' title, labels, notes and legends, and `more`."""
    texts = [ax.title, ax.xaxis.label, ax.yaxis.label, *ax.texts, *more]
    for legend in filter(None, [ax.get_legend(), *ax.figure.legends]):
        texts += legend.get_texts()
    contents = [text.get_text() for text in texts]
    unreadable = [
        content for content, text in zip(contents, texts, strict=True) if not _cover(text)
    ]
    global _has_advised
    if unreadable and not _has_advised and _is_watched(ax):
        _has_advised = True
        warnings.warn(_ADVICE.format(text=" ".join(unreadable[0].split())[:60]), stacklevel=2)


def cover_ticks(ax: Axes, labels: list[str]) -> list[str]:
    """Give the y axis the fonts that these labels need, and return them as they can be shown."""
    text = Text(text="\n".join(label.replace("\n", " ") for label in labels))
    cover(ax, text)
    ax.tick_params("y", labelfontfamily=text.get_fontfamily())
    return text.get_text().split("\n")


def _is_watched(ax: Axes) -> bool:
    return any(isinstance(artist, _Watcher) for artist in ax.artists)


class _Watcher(Artist):
    """Draws nothing, but comes first when the axes' contents are measured or drawn."""

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self._ax = ax
        self.set(zorder=-math.inf, clip_on=False)

    def draw(self, renderer: RendererBase) -> None:
        cover(self._ax)

    def get_tightbbox(self, renderer: RendererBase | None = None) -> None:
        cover(self._ax)


def _cover(text: Text) -> bool:
    """Add fonts to a text, and tell whether all its letters are now readable."""
    if text.get_text().isascii() or text.get_usetex():
        return True
    families = [family for family in text.get_fontfamily() if family != _LAST_RESORT]
    letters = frozenset(text.get_text()) - {"\n"}
    missing = letters
    for family in families:
        missing = _lacking(_file_of(family, text.get_fontproperties()), missing)
    if not missing:
        return True
    found, missing = _find_families(missing)
    families += found
    if missing and any(font.name == _LAST_RESORT for font in fontManager.ttflist):
        families.append(_LAST_RESORT)
    elif missing:
        text.set_text(text.get_text().translate({ord(it): ascii(it)[1:-1] for it in missing}))
    if families != text.get_fontfamily():
        text.set_fontfamily(families)
    return not missing


def _file_of(family: str, like: FontProperties) -> str:
    properties = like.copy()
    properties.set_family(family)
    return fontManager.findfont(properties)


def _lacking(path: str, letters: frozenset[str]) -> frozenset[str]:
    font = font_manager.get_font(path)
    return frozenset(letter for letter in letters if not _has(font, letter))


def _has(font: FT2Font, letter: str) -> bool:
    return font.get_char_index(ord(letter)) != 0


@functools.lru_cache(maxsize=1024)
def _find_families(letters: frozenset[str]) -> tuple[tuple[str, ...], frozenset[str]]:
    """Return installed families that have the letters between them, and the letters left over."""
    families = []
    for family, path in _installed_fonts():
        try:
            left = _lacking(path, letters)
        except (OSError, RuntimeError) as error:  # Matplotlib's list may name a removed font.
            _logger.debug("The font %s cannot be read: %s", path, error)
            continue
        if left != letters:
            families.append(family)
        if not (letters := left):
            break
    return tuple(families), letters


def _installed_fonts() -> Iterator[tuple[str, str]]:
    """Yield each family with one of its files, plain sans-serif ones first."""
    _add_new_fonts()
    fonts = sorted(
        (font for font in fontManager.ttflist if not font.name.startswith("Last Resort")),
        key=lambda font: (
            (font.style, font.weight) != ("normal", 400),
            not any(word in font.name for word in ("Sans", "Gothic", "Hei")),
            "Mono" in font.name,
            font.name,
        ),
    )
    seen = set()
    for font in fonts:
        if font.name not in seen:
            seen.add(font.name)
            yield font.name, font.fname


@functools.cache
def _add_new_fonts() -> None:
    """Tell Matplotlib of the fonts that were installed after it made its list, which it keeps."""
    known = {font.fname for font in fontManager.ttflist}
    for path in sorted(set(font_manager.findSystemFonts()) - known):
        try:
            fontManager.addfont(path)
        except (OSError, RuntimeError) as error:  # It cannot use bitmap fonts, such as emoji.
            _logger.debug("The font %s cannot be read: %s", path, error)
