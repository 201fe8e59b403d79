"""Text tables, written after the layouts of oscilloscopes and spreadsheets. All are synthetic."""

import gzip

import numpy as np
import pandas as pd
import pytest

from intershot.pipelines.core.errors import InputError
from intershot.pipelines.readers.text import numbers as text_numbers
from support.inputs import correlated_noise, read_source

N, RATE, START = 1500, 500e3, -0.001
TIME = START + np.arange(N) / RATE
SAMPLES = correlated_noise(2, N).round(5)


def rows(*columns, separator=",", decimal=".", form=".9g"):
    columns = columns or (TIME, *SAMPLES)
    return [
        separator.join(format(value, form).replace(".", decimal) for value in row)
        for row in zip(*columns, strict=True)
    ]


def changed(lines, index, line):
    return [*lines[:index], line, *lines[index + 1 :]]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(text_numbers, "_BLOCK_CHARACTERS", 10_000)

    def read(lines, encoding="utf-8", newline="\n", **settings):
        path = tmp_path / "table.csv"
        path.write_text("\n".join(lines), encoding, newline=newline)
        return read_source(path, chunk_size=700, **settings)

    return read


def assert_right(result, names=("A", "B"), units="1", samples=SAMPLES, start=START):
    diagnostic, spans, found = result
    assert (diagnostic.channels, diagnostic.units) == (names, units)
    assert diagnostic.sample_rate == RATE
    assert spans[0].t_start == pytest.approx(start, abs=1e-12)
    np.testing.assert_allclose(found, samples, rtol=1e-14)


COUNT = np.arange(N)
BESIDE = ["Record Length,1.5e+03", "Sample Interval,2e-06", "Source,CH1", *[","] * (N - 3)]
FORMS = {
    "plain": (["time,A,B", *rows()], {}),
    "semicolons": (["Time;A;B", *rows(separator=";", decimal=",")], {}),
    "tabs": (["t\tA\tB", *rows(separator="\t", decimal=",")], {}),
    "spaces": (["# time A B", *rows(separator=" ", form="16.8e")], {}),
    "savetxt": (["# time,A,B", *rows(separator=" ")], {}),
    "spaced units": (["Time (s)  A (V)  B (V)", *rows(separator=" ", decimal=",")], {"units": "V"}),
    "padded": (["time , A , B ,", *(f"{row}," for row in rows(separator=" , "))], {}),
    "quoted": (['"time","A","B"', *(f'"{it}"' for it in rows(separator='","', decimal=","))], {}),
    "titles": (["Shot 12, coils", "", "3,1500,1", "Operator,,", "time,A,B", ",,", *rows()], {}),
    "empty rows": (["time,A,B", *rows()[:3], "", ",,", *rows()[3:], ",,", ""], {}),
    "comments": (["time,A,B", *rows()[:2], "# gain 2", *rows()[2:], "End of data"], {}),
    "minus sign": (["time,A,B", *(it.replace(",-", ",\N{MINUS SIGN}") for it in rows())], {}),
    "units in headings": (["Time [ms],A [V],B/V", *rows(TIME * 1e3, *SAMPLES)], {"units": "V"}),
    "units in the name": (["time_us,A,B", *rows(TIME * 1e6, *SAMPLES)], {}),
    "time last": (["A,B,time", *rows(*SAMPLES, TIME)], {}),
    "index": ([",time,A,B", *rows(COUNT, TIME, *SAMPLES)], {}),
    "no headings": (["Shot 12", *rows()], {"names": ("0", "1")}),
    "numbers as headings": (["0,1,2", *rows()], {"names": ("1", "2")}),
    "a time for each": (["time,A,time,B", *rows(TIME, SAMPLES[0], TIME, SAMPLES[1])], {}),
    "a column of text": (
        ["time,A,state,B", *(it[::-1].replace(",", ",ko,", 1)[::-1] for it in rows())],
        {},
    ),
    "rate above": (
        ["# Sample rate: 500 kHz", "# t0 = -1 ms", "A B", *rows(*SAMPLES, separator=" ")],
        {},
    ),
    "step above": (
        ["Delta_X;2,0E-6;2,0E-6", "X0;-0,001", "A;B", *rows(*SAMPLES, separator=";", decimal=",")],
        {},
    ),
    "PicoScope": (
        ["Time,A,B", "(\u00b5s),(mV),(mV)", "", *rows(TIME * 1e6, *SAMPLES)],
        {"units": "mV"},
    ),
    "Keysight": (
        ["x-axis,1,2", "second,Volt,Volt", *rows(form="+.6E")],
        {"names": ("1", "2"), "units": "V"},
    ),
    "Siglent": (
        ["Sample Interval,CH1:2e-6", "Source,A,B", "Second,Volt,Volt", *rows()],
        {"units": "V"},
    ),
    "Rigol": (
        ["X,A,B,Start,Increment,", "Sequence,Volt,Volt,-1.0e-03,2.0e-06", *rows(COUNT, *SAMPLES)],
        {"units": "V"},
    ),
    "Rigol without a count": (["A,B,t0 =-1.0e-03, tInc = 2.0e-06,", *rows(*SAMPLES)], {}),
    "Tektronix": (
        ["Model,MSO54", "Sample Interval,2e-06,2e-06", "Label,,", "TIME,A,B", *rows()],
        {},
    ),
    "Tektronix, beside": (
        [f"{left},,{row}," for left, row in zip(BESIDE, rows(), strict=True)],
        {"names": ("0", "1")},
    ),
    "LabVIEW": (
        [
            "X0\t-0.001\t-0.001",
            "Delta_X\t2E-6\t2E-6",
            "***End_of_Header***",
            "X_Value\tA\tB\tComment",
        ]
        + [f"\t{row}" for row in rows(*SAMPLES, separator="\t")],
        {},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_same_samples_and_times(read, form):
    lines, expected = FORMS[form]
    assert_right(read(lines), **expected)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_byte_order_marks_and_line_ends(read, encoding, newline):
    assert_right(read(["time,A,B", *rows()], encoding, newline))


def test_the_description_says_how_the_file_was_read(read):
    diagnostic, _, _ = read(FORMS["step above"][0])
    assert diagnostic.description == {
        "layout": "text table with semicolons and decimal commas",
        "variable": "the columns from line 4 on",
        "time": "Delta_X and X0",
    }
    assert read(FORMS["Rigol"][0])[0].choices == {"Row numbers": "X"}
    assert "'column 1', since it rises" in read(rows())[0].notes[0]
    assert "left out: state" in read(FORMS["a column of text"][0])[0].notes[0]
    assert "gives 500 Hz" in read(["time,A,B", *rows(TIME * 1e3, *SAMPLES)])[0].notes[0]


@pytest.mark.parametrize("row", [0, 3, 1200])
@pytest.mark.parametrize("cell", ["", "NaN", "#N/A", "-"])
def test_an_empty_cell_is_a_missing_sample(read, row, cell):
    expected = SAMPLES.copy()
    expected[0, row] = np.nan
    lines = changed(rows(), row, f"{TIME[row]:.9g},{cell},{SAMPLES[1, row]}")
    assert_right(read(["time,A,B", *lines]), samples=expected)


def test_without_times_a_row_of_missing_values_keeps_its_place(read):
    expected = SAMPLES.copy()
    expected[:, 700] = np.nan
    result = read(["A,B", *rows(*expected), ","], sample_rate=RATE, t_start=START)
    assert_right(result, samples=expected)


def test_one_column_with_decimal_commas_is_not_two(read):
    result = read(["A", *rows(SAMPLES[0], decimal=",", form=".5f")], sample_rate=RATE)
    assert_right(result, ("A",), samples=SAMPLES[:1], start=0)
    counts = (SAMPLES * 100).round() + 1000
    assert_right(read(["A,B", *rows(*counts)], sample_rate=RATE), samples=counts, start=0)


def test_a_channel_with_its_own_time_is_aligned_and_padded(read):
    lines = rows(TIME, SAMPLES[0], TIME + 4 / RATE, SAMPLES[1])
    lines[-4:] = [f"{row},," for row in rows(TIME, SAMPLES[0])[-4:]]
    expected = [SAMPLES[0], np.r_[[np.nan] * 4, SAMPLES[1, :-4]]]
    assert_right(read(["t,A,t,B", *lines]), samples=expected)


def test_dates_count_from_the_first_row(read):
    dates = pd.date_range("2024-01-31 23:59:59.999", periods=N, freq="2us")
    text = pd.DataFrame({"A": SAMPLES[0], "B": SAMPLES[1]}, dates).to_csv()
    assert_right(read(text.split("\n")), start=0)


def test_printed_times_give_the_round_rate(read):
    assert read(["time,A,B", *rows(COUNT / 3e6, *SAMPLES, form=".6e")])[0].sample_rate == 3e6


def test_settings_choose_the_columns(read):
    lines = ["t,time_ms,A,B", *rows(COUNT, TIME * 1e3, *SAMPLES)]
    with pytest.raises(InputError, match=r"source\.time_variable to one of them: t, time_ms"):
        read(lines)
    result = read(lines, time_variable="TIME_MS", variable=["b", "A*"])
    assert_right(result, ("B", "A"), samples=SAMPLES[::-1])


def with_line(index, line):
    return ["time,A,B", *changed(rows(), index, line)]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (with_line(2, "-0.000996,oops,1"), "line 4: 'oops' is not like"),
        (with_line(2, "oops,1.5,1"), "line 4: 'oops' is not like"),
        (with_line(0, "oops,1.5,1"), "line 2: 'oops' is not like"),
        (with_line(1200, "0.0014,1.5 V,1"), "line 1202: '1.5 V' is not like"),
        (with_line(1200, '0.0014,"1,234",1'), "line 1202: '1,234' is not like"),
        (with_line(1200, "0.0014,1,5,1"), "line 1202: it has a value outside"),
        (with_line(0, "-0.001,1,5,1,5,1"), "line 2: it has a value outside"),
        (with_line(1200, "time,A,B"), "line 1202: .* must hold one table"),
        (["A,B,t", *changed(rows(*SAMPLES, TIME), 0, "oops,1,-0.001")], "line 2: 'oops' is not"),
        (rows(2 * COUNT, COUNT % 7), "could be one number or two"),
        (rows(*SAMPLES.T), "rows of 1,500 numbers.* transposed"),
        (["1.5," * 17_000] * 20, "rows of 17,000 numbers"),
        (
            [f"| {it} | words |" if it % 3 == 0 else f"Step {it}." for it in range(60)],
            "in no format",
        ),
        (with_line(700, "#VALUE!,1.5,1"), "line 702: '#VALUE!' is not like"),
        (["time,A,B", *(f'{it},1,"1,234.5"' for it in TIME)], "line 2: '1,234.5' is not like"),
        (["t;A;B", *(f"{it};1,5;1 234,5" for it in COUNT)], "line 2: '1 234,5' is not like"),
        (["t,A,B", *(f"{it},1.5,(2.5)" for it in COUNT)], r"line 2: '\(2.5\)' is not like"),
        (["t,A,B", *(f"{it},1.5,2.5 mV" for it in COUNT)], "line 2: '2.5 mV' is not like"),
        (["A\tB", *["1,234\t567"] * 20], "no column of times"),
        (["t\tA", *(f"{it}\t1,234" for it in COUNT)], "line 2: .* decimals or thousands"),
        (["A,B", *rows(*SAMPLES)], r"set source\.sample_rate"),
        (["dt,2e-6", "n,A,B", *rows(COUNT + (COUNT > 1200), *SAMPLES)], "missing or repeated"),
        (["dt,2e-6", "time,A,B", *rows(TIME * 1e3, *SAMPLES)], r"Set source\.time_units"),
        (["dt,2e-6,4e-6", "A,B", *rows(*SAMPLES)], "A at 500000 Hz; B at 250000 Hz"),
        (["dt,2e-6,4e-6", "t,A,B", *rows()], r"'dt' differs .* source\.sample_rate"),
        (["X0,0,8e-6", "t,A,B", *rows()], r"'X0' differs .* source\.t_start"),
        (["Time,12:00:00,12:00:01", "t,A,B", *rows()], r"'Time' differs .* source\.t_start"),
        (["t,A,t,B,t", *rows(TIME, *SAMPLES[:1], TIME, SAMPLES[1], TIME)], "column 1, column 3"),
        (["A,t,B,t,C", *rows(SAMPLES[0], TIME, SAMPLES[1], TIME, SAMPLES[0])], "several columns"),
        (["A,t,B,t", *rows(SAMPLES[0], TIME, SAMPLES[1], 2 * TIME)], "different sample rates"),
        (["time (ticks),A,B", *rows()], "not units of time"),
        (["time,A,A", *rows()], "duplicate channel names"),
        (["channel,R,z", *rows(COUNT, TIME, TIME)], r"source\.geometry"),
        (["channel,R,z", *(f"MP{it},1.5,0.2" for it in COUNT)], r"source\.geometry"),
        ([f"2024-01-31 12:00:00 INFO shot {it} took 1.5 s" for it in COUNT], "in no format"),
        ([f"step = {it}" for it in COUNT], "in no format"),
        (["Dear colleague,", "here are 2, 3 or 4 words."] * 20, "in no format"),
    ],
)
def test_what_is_no_sound_table_is_refused_with_the_cause(read, lines, cause):
    with pytest.raises(InputError, match=cause):
        read(lines)


A, B = SAMPLES
LATER = TIME + 4 / RATE
ALIGNED = [[*A, *[np.nan] * 4], [*[np.nan] * 4, *B]]
INDENTED = [f",{row}" for row in rows(A, B)]
BLOCKS = zip(BESIDE, rows(TIME, A), rows(LATER, B), strict=True)
LATE_FORMS = {
    "times on the right": (["A,Time,B,Time", *rows(A, TIME, B, LATER)], {}),
    "times named after channels": (["A,t_A,B,t_B", *rows(A, TIME, B, LATER)], {}),
    "X and Y": (["X1,Y1,X2,Y2", *rows(TIME, A, LATER, B)], {"names": ("Y1", "Y2")}),
    "Tektronix": ([f"{key},,{a},{key},,{b}" for key, a, b in BLOCKS], {"names": ("0", "1")}),
    "Yokogawa": (
        [
            '"TraceName","A  ","B  "',
            '"Date","2024/01/31","2024/01/31"',
            '"Time","12:00:00.00","12:00:00.00"',
            '"VUnit","V","V"',
            '"HUnit","ms","ms"',
            '"HResolution",0.002,0.002',
            '"HOffset",-1,-0.992',
            *INDENTED,
        ],
        {"units": "V"},
    ),
    "LabVIEW": (
        [
            "Date,2024/01/30",
            "Time,09:00:00",
            "***End_of_Header***",
            "Date,2024/01/31,2024/02/01",
            "Time,23:59:59.9999960000000001,00:00:00.0000040000000001",
            "X0,-1.0E-3,-1.0E-3",
            "Delta_X,2.0E-6,2.0E-6",
            "***End_of_Header***",
            "X_Value,A,B,Comment",
            *INDENTED,
        ],
        {},
    ),
}


@pytest.mark.parametrize("form", LATE_FORMS)
def test_a_channel_that_starts_later_keeps_its_start(read, form):
    lines, expected = LATE_FORMS[form]
    assert_right(read(lines), samples=ALIGNED, **expected)


@pytest.mark.parametrize("is_in_preamble", [False, True])
def test_files_with_dates_are_aligned_by_them(tmp_path, is_in_preamble):
    for name, values, late in (("A", A, 0), ("B", B, 8)):
        dates = pd.date_range(f"2024-01-31 12:00:00.00000{late}", periods=N, freq="2us")
        text = pd.DataFrame({"v": values}, dates).to_csv()
        if is_in_preamble:
            text = "\n".join([f"# Start: {dates[0]}", "# dt: 2 us", "v", *rows(values)])
        (tmp_path / f"{name}.csv").write_text(text)
    assert_right(read_source(tmp_path), samples=ALIGNED, start=0)


@pytest.mark.parametrize(
    "preamble",
    [
        ["Sample rate: 0,5 MHz", "Start: -0,001"],
        ["Sample Rate,500,kHz", "Start (ms),-1"],
        ["HResolution,0.002", "HOffset,-1", "HUnit,ms"],
        ["Sample rate: 500,000 Hz", "dt,2e-6", "t0,-1e-3", "Start time: 31.01.2024"],
    ],
)
def test_a_preamble_gives_the_rate_and_the_start(read, preamble):
    assert_right(read([*preamble, "A,B", *rows(A, B)]))


@pytest.mark.parametrize(
    ("preamble", "cause"),
    [
        (["Sample rate: 500,000 Hz"], "decimals or thousands"),
        (["Sample rate,500,000"], "neither one number nor one for each"),
        (["Sample rate,2,5 MHz"], "neither one number nor one for each"),
        (["Sample rate: 2 500 000 Hz"], "not a number like"),
        (["Sample rate,500 mHz"], "milli or mega"),
        (["dt,2", "fs,500000"], "'dt' gives 0.5, and 'fs' gives 500000"),
        (["dt,2", "HUnit,Hz"], "not units of time"),
        (["fs,500000", "Start,20240131"], r"a date or a count .* source\.t_start"),
    ],
)
def test_an_unclear_preamble_is_refused_until_settings_settle_it(read, preamble, cause):
    lines = [*preamble, "A,B", *rows(A, B)]
    with pytest.raises(InputError, match=cause):
        read(lines)
    assert_right(read(lines, sample_rate=RATE, t_start=START))


def test_a_point_above_decimal_commas_may_mark_thousands(read):
    with pytest.raises(InputError, match=r"'\.' could mark decimals or thousands"):
        read(["Sample rate;500.000;Hz", "A;B", *rows(A, B, separator=";", decimal=",")])


def test_a_step_without_units_is_doubted(read):
    lines = ["dt,2", "t0,-1000", "A,B", *rows(A, B)]
    assert "'dt' gives only 0.5 Hz" in read(lines)[0].notes[0]
    assert_right(read(lines, time_units="us"))


def test_an_overrange_mark_is_a_missing_sample(read):
    marked, expected = A.copy(), SAMPLES.copy()
    marked[[5, 900, -1]], expected[0, [5, 900, -1]] = (9.9e37, -9.9e37, 9.91e37), np.nan
    result = read(["time,A,B", *rows(TIME, marked, B)])
    assert_right(result, samples=expected)
    assert "missing in 3 of the cells" in result[0].notes[0]


def test_a_ramp_is_a_channel_only_if_a_setting_says_so(read):
    lines = ["time,A,B", *rows(TIME, A, COUNT / 8)]
    with pytest.raises(InputError, match="'B' rises in even steps"):
        read(lines)
    assert_right(read(lines, time_variable="time"), samples=[A, COUNT / 8])
    assert_right(read(lines, variable=["A", "B"]), samples=[A, COUNT / 8])


def test_times_of_one_name_are_told_apart_by_their_units(read):
    lines = ["Time (s),Time (ms),A,B", *rows(TIME + 1, TIME * 1e3, A, B)]
    with pytest.raises(InputError, match=r"them: Time \(s\), Time \(ms\)"):
        read(lines)
    assert_right(read(lines, time_variable="Time (ms)"))
    assert_right(read(lines, time_variable="column 1"), start=START + 1)


def test_units_in_another_encoding_name_the_cause(read):
    lines = ["Time (\u00b5s),A,B", *rows(TIME * 1e6, A, B)]
    with pytest.raises(InputError, match=r"not in UTF-8.* source\.time_units"):
        read(lines, "cp1252")
    assert_right(read(lines, "cp1252", time_units="us"))


@pytest.mark.parametrize(
    "heading",
    [
        *("Time ms", '"Time, ms"', "Time, ms", "TimeMs", "time.ms", "Time - ms", "time<ms>"),
        *("t {ms}", "Time \uff08ms\uff09", "Zeit in msec"),
        '"\u0412\u0440\u0435\u043c\u044f, \u043c\u0441"',
    ],
)
def test_a_unit_anywhere_in_the_times_heading(read, heading):
    result = read([f"{heading},A,B", *rows(1e3 * TIME, *SAMPLES)])
    assert_right(result)
    assert result[0].notes == ()


def test_columns_that_are_listed_above_the_table(read):
    lhd = ["# DimName = 'Time'", "# DimUnit = 'ms'", "# ValName = 'A','B'", "# ValUnit = 'V','V'"]
    assert_right(read([*lhd, "# [data]", *rows(1e3 * TIME, *SAMPLES)]), units="V")
    assert_right(read(["Source,A,B", "Second,Value,Value", *rows()]))


def test_volts_and_millivolts_become_volts(read):
    lines = ["Time,A,B", "(s),(V),(mV)", *rows(TIME, SAMPLES[0], 1e3 * SAMPLES[1])]
    assert_right(read(lines), units="V")


def test_one_named_time_warns_of_another_channels(read):
    lines = ["t,A,t,B", *rows(TIME, SAMPLES[0], TIME + 4 / RATE, SAMPLES[1])]
    assert "Unset source.time_variable" in read(lines, time_variable="column 1")[0].notes[0]


@pytest.mark.parametrize("empty", ["", '""'])
def test_an_empty_cell_in_one_column_is_missing(read, empty):
    lines, expected = rows(SAMPLES[0]), SAMPLES[:1].copy()
    for at in (50, 1200):
        lines[at], expected[0, at] = empty, np.nan
    assert_right(read(["A", *lines, "", ""], sample_rate=RATE), ("A",), samples=expected, start=0)
    spaced = read(["A", *rows(SAMPLES[0])], newline="\r\n", sample_rate=RATE)
    assert_right(spaced, ("A",), samples=SAMPLES[:1], start=0)


def test_a_line_that_was_cut_off_is_left_out(read):
    lines = ["time,A,B", *rows(form=".6e")]
    result = read([*lines[:-1], lines[-1][:-4]])
    assert_right(result, samples=SAMPLES[:, :-1])
    assert "seems to be cut off" in result[0].notes[0]


def test_one_column_below_a_preamble_with_commas(read):
    lines = ["Start,0", "XInc,2e-6", "XOrg,-1e-3", "A", *rows(SAMPLES[0])]
    assert_right(read(lines), ("A",), samples=SAMPLES[:1])


@pytest.mark.parametrize("length", [100, 750])
def test_labview_with_a_header_for_each_segment(read, length):
    lines = ["LabVIEW Measurement\t", "***End_of_Header***\t"]
    for at in range(0, N, length):
        lines += ["\t", "Channels\t2\t", f"Samples\t{length}\t{length}", "Delta_X\t2e-6\t2e-6"]
        lines += ["***End_of_Header***\t\t", "X_Value\tA\tB\tComment"]
        lines += rows(separator="\t")[at : at + length]
    assert_right(read(lines))


def test_a_summary_below_durations_and_gzip(read, tmp_path):
    assert_right(read(["time,A,B", *rows(), "Mean,0.1,0.2"]))
    index = pd.to_timedelta(2 * COUNT - 1000, "us").rename("time")
    text = pd.DataFrame(SAMPLES.T, index, ["A", "B"]).to_csv()
    (tmp_path / "in").write_bytes(gzip.compress(text.encode()))
    assert_right(read_source(tmp_path / "in"))


def test_a_missing_first_time_is_refused_with_its_line(read):
    with pytest.raises(InputError, match="line 2: the first time in 'time' is missing"):
        read(["time,A,B", ",1.5,2.5", *rows()[1:]])


def test_the_stated_step_stands_in_for_times_with_too_few_digits(read):
    def table(times):
        return ["Sample Interval,4e-7", "time,A,B", *rows(times.round(6), *SAMPLES)]

    assert read(table(COUNT * 4e-7))[0].sample_rate == 2.5e6
    with pytest.raises(InputError, match="not evenly spaced"):
        read(table((COUNT + 2 * (COUNT > 900)) * 4e-7))
