"""The shot that the tests of the report share."""

from support.physics import Plasma

NEIGHBOURS = {"analysis.pairs": "neighbours"}
# HTML, Matplotlib and Jinja would each take a part of these for markup.
ODD_NAMES = [
    "<script>document.title='run'</script>",
    '"><img src=x>',
    r"$\x{$ {{ 7*7 }} 温度 &amp;",
]


def two_mode_plasma():
    """Return six chunks with modes at 20 and 50 kHz, and three dead channels with odd names."""
    plasma = Plasma(6).wave(20e3, 2, k_z=20).wave(50e3, 1, k_z=-10, during=(0.04, 0.1))
    plasma.names[:3] = ODD_NAMES
    plasma.signal[:3] = 0
    return plasma
