"""Make the output ready for a run: create it, replace it, or take it up again."""

from pathlib import Path
from typing import Any

from intershot.pipelines.adaptive import chunks_to_fill
from intershot.pipelines.config import Config
from intershot.pipelines.errors import InputError
from intershot.pipelines.observer import Listener
from intershot.pipelines.shot_plan import ShotPlan
from intershot.pipelines.status import ChunkStatus
from intershot.pipelines.store.claim import Claim
from intershot.pipelines.store.creation import publish_root
from intershot.pipelines.store.destination import Found, create_new, inspect_destination, rebuild
from intershot.pipelines.store.durable import write_failure
from intershot.pipelines.store.reading import Store, is_store
from intershot.pipelines.store.space import bytes_needed, check_space, folder_size


def create_if_absent(path: Path, config: Config, plan: ShotPlan) -> bool:
    found = inspect_destination(path, Path(str(config.source.path)).resolve())
    if found is not Found.STORE:
        check_replaceable(path, plan)
    return found is Found.NOTHING and create_new(path, plan.specs, plan.attributes)


def check_replaceable(path: Path, plan: ShotPlan) -> None:
    """Refuse unless the whole shot can take the place of what is there."""
    if is_store(path):
        Store(path)  # refuses a newer format
    whole = bytes_needed(plan.written, [ChunkStatus.PENDING] * plan.n_chunks)
    check_space(path, whole, reclaimable=folder_size(path))


def replace_store(path: Path, plan: ShotPlan, claim: Claim) -> None:
    try:
        rebuild(path, plan.specs, plan.attributes, claim.new_staging())
    except OSError as error:
        raise write_failure(path, error) from error


def take_up(
    store: Store,
    config: Config,
    plan: ShotPlan,
    source: dict[str, Any],
    claim: Claim,
    listener: Listener,
) -> int:
    """Give a store, new or not, its `source` attribute, and count the chunks left to do."""
    needed = [spec.name for spec in plan.specs if spec.name != "activity" or plan.is_adaptive]
    if lost := [name for name in needed if name not in store]:
        raise InputError(f"{store.path} has lost its {lost[0]}. Make it again with --overwrite.")
    statuses = store.statuses()
    for index in chunks_to_fill(store, config):
        statuses[index] = ChunkStatus.RECEIVED
    n_to_do = sum(not status.is_settled for status in statuses)
    check_space(store.path, bytes_needed(plan.written, statuses))
    if source != store.attributes["source"]:
        attributes = store.attributes | {"source": source}
        publish_root(store.path, store.root | {"attributes": attributes}, claim.new_staging())
    if store.is_open:
        listener.say(f"Resuming a stream that had not ended after {len(statuses)} chunks.")
    elif n_to_do == 0:
        listener.say(f"Nothing to do: all {len(statuses)} chunks are already in the store.")
    elif n_to_do < len(statuses):
        listener.say(f"Resuming: {n_to_do} of {len(statuses)} chunks are left.")
    return n_to_do
