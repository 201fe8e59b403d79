"""A watch notices what is new among many old shots, without looking at each of them every time."""

import shutil

import pytest

from intershot.pipelines.config.model import WatchConfig
from intershot.pipelines.workflows.watch import arrivals as module
from intershot.pipelines.workflows.watch.arrivals import Arrivals
from support.processes import wait_until

CONFIG = WatchConfig(settle_time=1e-9)


@pytest.mark.parametrize("pattern", ["{}.h5", "{}/ece.h5"])
def test_old_shots_take_turns_and_a_change_to_any_is_noticed(tmp_path, monkeypatch, pattern):
    old = [tmp_path / pattern.format(number) for number in range(300)]
    for path in old:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    arrivals = Arrivals(tmp_path, set(), CONFIG, None, is_finished=lambda _: True)
    assert (arrivals.ready(), arrivals.has_untaken) == ([], False)
    looks, signature = [], module._signature
    monkeypatch.setattr(module, "_signature", lambda it: looks.append(it) or signature(it))
    assert (arrivals.ready(), len(looks) < 30) == ([], True)

    (new := tmp_path / pattern.format(300)).parent.mkdir(exist_ok=True)
    new.touch()
    assert arrivals.ready() == [new]
    arrivals.take(new)
    old[5].write_bytes(b"written in place")
    (late := old[7].with_name("late.h5")).touch()
    for _ in range(30):
        arrivals.ready()
    assert set(arrivals.ready()) == {old[5], late}


def test_a_folder_becomes_one_shot_when_its_mark_arrives_and_is_forgotten_when_it_goes(tmp_path):
    arrivals = Arrivals(tmp_path, set(), CONFIG, None)
    (shot := tmp_path / "day" / "vest").mkdir(parents=True)
    (shot / "magnetics.h5").touch()
    assert arrivals.untaken() == [shot / "magnetics.h5"]
    (shot / "master.h5").touch()
    assert wait_until(arrivals.ready) == [shot]
    shutil.rmtree(tmp_path / "day")
    assert arrivals.untaken() == []
