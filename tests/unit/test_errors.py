"""Errors carry their facts, so that each command can give its own advice."""

import pickle

from intershot.pipelines.store.resuming import OtherInputError


def test_a_conflict_is_worded_with_any_remedy_and_survives_pickling():
    # The store's own name must never be taken for the advice.
    problem = "/data/Choose another output.zarr holds another shot."
    error = pickle.loads(pickle.dumps(OtherInputError(problem, "Or set stream.shot_id.")))
    assert type(error) is OtherInputError
    assert error.args == (
        f"{problem} Choose another output, or replace this one with --overwrite. "
        "Or set stream.shot_id.",
    )
    assert error.with_remedy("Move it.") == f"{problem} Move it. Or set stream.shot_id."
