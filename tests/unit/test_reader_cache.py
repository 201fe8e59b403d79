"""The reader's cache and its threads stay within their bounds."""

import os
import threading

import pytest

from intershot._reader.cache import Cache
from intershot._reader.parallel import on_cores


def test_the_least_recently_used_value_goes_first():
    cache = Cache(max_bytes=3_500_000)
    for key in "abc":
        cache.put(key, key.upper(), 10**6)
    cache.get("a")
    cache.put("d", "D", 10**6)
    assert [cache.get(key) for key in "abcd"] == ["A", None, "C", "D"]


def test_even_empty_values_are_bounded():
    cache = Cache(max_bytes=10_000)
    for key in range(1000):
        cache.put(key, "", 0)
    assert 0 < sum(cache.get(key) is not None for key in range(1000)) < 100


def test_results_come_in_order_and_only_a_few_are_computed_ahead():
    started = []

    def square(number):
        started.append(number)
        return number**2

    results = on_cores(square, range(10_000), bytes_each=1)
    assert [next(results) for _ in range(5)] == [0, 1, 4, 9, 16]
    results.close()
    assert len(started) <= 5 + 2 * len(os.sched_getaffinity(0))


def test_items_that_need_much_memory_are_taken_one_at_a_time():
    threads = set(on_cores(lambda _: threading.get_ident(), range(8), bytes_each=2**31))
    assert threads == {threading.get_ident()}


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(on_cores(lambda number: 1 / number, range(-5, 5), bytes_each=1))
