"""Finish a store from its own raw signal, with no input."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from intershot.pipelines.config import Config
from intershot.pipelines.errors import InputError, RunStoppedError
from intershot.pipelines.observer import Observer
from intershot.pipelines.own_statistics import not_at_hand
from intershot.pipelines.preparation import take_up
from intershot.pipelines.shot_plan import lay_out
from intershot.pipelines.store.claim import claim_store
from intershot.pipelines.store.durable import refusing_unwritable
from intershot.pipelines.store.identity import settings_changes
from intershot.pipelines.store.reading import Store
from intershot.pipelines.summary import Summary, conclude
from intershot.pipelines.supervisor import Connect, Supervisor
from intershot.pipelines.timeline import Span


def fill_store(path: Path, config: Config, connect: Connect, observer: Observer) -> Summary:
    """`config` has the store's own settings, and no input."""
    cause = ""
    with ExitStack() as stack:
        with refusing_unwritable(path):
            claim = stack.enter_context(claim_store(path, observer.say))
            store = Store(path)
            _check_can_be_filled(store, config)
            rows = zip(store.read("n_samples").tolist(), store.read("t_start"), strict=True)
            spans = [Span(0, n_samples, t_start) for n_samples, t_start in rows]
            source = store.attributes["source"]
            plan = lay_out(config, store.header(), spans, store.power_scale, source)
            n_to_do = take_up(store, config, plan, source, claim, observer)
        if n_to_do:
            client = stack.enter_context(connect(n_to_do))
            supervisor = stack.enter_context(closing(Supervisor(client, observer)))
            try:
                supervisor.fill(config, path, claim)
            except RunStoppedError as error:
                cause = str(error)
    return conclude(path, config, cause, observer)


def check_has_functions(store: Store, given: Mapping[str, Any]) -> None:
    """`given` is the user's nested settings, which must bring the store's own statistics."""
    analysis, own = given.get("analysis"), store.own_statistics
    listed = analysis.get("statistics") if isinstance(analysis, dict) else None
    if own and (missing := not_at_hand(own, listed)):
        items = ", ".join(it if it in own else f'"{it}"' for it in store.config.analysis.statistics)
        raise InputError(
            f"Filling {store.path} needs the function{'s' * (len(missing) > 1)} "
            f"{' and '.join(missing)}, since a store never runs code that it holds. In Python: "
            f'intershot.fill("{store.path}", settings={{"analysis.statistics": [{items}]}}). '
            "For the command line, install each as an entry point in intershot.statistics."
        )


def _check_can_be_filled(store: Store, config: Config) -> None:
    if changes := settings_changes(store, config):
        raise InputError(
            f"{store.path} was made with other settings: {changes}. To analyse it anew, give it "
            "to `run` as the input."
        )
    if store.lacks_dark_level():
        raise InputError(
            f"The dark window of {store.path} never arrived. Give the store to `run` as the input, "
            "with a source.dark_window that it does hold."
        )
