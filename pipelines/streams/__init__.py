"""The live inputs. Each package here is one, and its module `feed` defines:

- `recognises(location) -> bool`, from the name alone, since the sender may not have started;
- `open_feed(config, key, patience) -> Feed`, which checks the settings and connects to nothing;
- `HAS_SHOT_ID`: whether the sender says which shot it sends, so that a run may resume.
"""

import importlib
import pkgutil
from types import ModuleType
from typing import TYPE_CHECKING

from intershot.pipelines.core.errors import InputError

if TYPE_CHECKING:
    from intershot.pipelines.config.model import Config
    from intershot.pipelines.streams.feed import Feed
    from intershot.pipelines.streams.security import StreamKey
    from intershot.pipelines.streams.timeout import PeerTimeout


def is_live(location: str) -> bool:
    return _find(location) is not None


def has_shot_id(config: "Config") -> bool:
    return bool(_module(config).HAS_SHOT_ID or config.stream.shot_id)


def open_feed(config: "Config", key: "StreamKey", peer_timeout: "PeerTimeout") -> "Feed":
    feed: Feed = _module(config).open_feed(config, key, peer_timeout)
    return feed


def _module(config: "Config") -> ModuleType:
    if module := _find(str(config.source.path)):
        return module
    raise InputError(f"{config.source.path} is not a stream, such as stream://HOST:PORT.")


def load_feeds() -> list[ModuleType]:
    names = (module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)
    return [importlib.import_module(f"{__name__}.{name}.feed") for name in names]


def _find(location: str) -> ModuleType | None:
    return next((module for module in load_feeds() if module.recognises(location)), None)
