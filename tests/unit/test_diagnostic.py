"""Which channels a diagnostic takes for neighbours."""

import numpy as np

from intershot.pipelines.core.diagnostic import Calibration, Diagnostic


def neighbours_of(names, *, is_ecei):
    calibration = Calibration(*np.ones((3, len(names)))) if is_ecei else None
    diagnostic = Diagnostic(tuple(names), np.dtype("i2"), 1e6, calibration=calibration)
    return [(names[ref], names[cmp]) for ref, cmp in diagnostic.neighbours()]


def test_each_of_two_devices_has_its_own_neighbours_and_none_in_the_other():
    names = ["GT0101", "GR0101", "GT0102", "GR0201", "GT0201", "GR0103"]
    assert neighbours_of(names, is_ecei=True) == [
        ("GT0101", "GT0102"),
        ("GT0101", "GT0201"),
        ("GR0101", "GR0201"),
    ]


def test_a_whole_camera_has_a_pair_for_every_edge_of_its_grid():
    names = [f"L{row:02d}{column:02d}" for row in range(1, 25) for column in range(1, 9)]
    assert len(set(neighbours_of(names, is_ecei=True))) == 24 * 7 + 23 * 8


def test_the_channels_of_another_diagnostic_are_neighbours_in_their_order():
    names = ["B0101", "B0305", "B0102"]
    assert neighbours_of(names, is_ecei=False) == [("B0101", "B0305"), ("B0305", "B0102")]
