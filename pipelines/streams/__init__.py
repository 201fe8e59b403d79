"""Live inputs. Each package here is one kind of stream, and the modules are what they share.

A new kind of stream is a package whose module `feed` defines three names:

- `recognises(location) -> bool` judges by the name alone, since the sender may not have started.
- `open_feed(config, key, peer_timeout) -> Feed` checks the settings, and connects to nothing.
- `HAS_SHOT_ID` is true if the sender says which shot it sends, so that a run may resume.
"""

import importlib
import logging
import pkgutil
from types import ModuleType
from typing import TYPE_CHECKING

from intershot.pipelines.core.errors import InputError

if TYPE_CHECKING:
    from intershot.pipelines.config.model import Config
    from intershot.pipelines.streams.feed import Feed
    from intershot.pipelines.streams.security import StreamKey
    from intershot.pipelines.streams.timeout import PeerTimeout

_LOG = logging.getLogger(__name__)


def open_feed(config: "Config", key: "StreamKey", peer_timeout: "PeerTimeout") -> "Feed":
    """Return the feed for `source.path`, which has not connected yet."""
    module = _require_feed_module(config)
    feed: Feed = module.open_feed(config, key, peer_timeout)
    _LOG.debug("Opened %s with %s.", config.source.path, module.__name__)
    return feed


def is_live(location: str) -> bool:
    """Return whether an input's name is that of a stream, and not of a recording."""
    return _find_feed_module(location) is not None


def has_shot_id(config: "Config") -> bool:
    """Return whether the stream's shot is identified, by its sender or by `stream.shot_id`."""
    return bool(_require_feed_module(config).HAS_SHOT_ID or config.stream.shot_id)


def load_feeds() -> list[ModuleType]:
    """Import and return the `feed` module of every kind of stream."""
    names = (module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)
    return [importlib.import_module(f"{__name__}.{name}.feed") for name in names]


def _find_feed_module(location: str) -> ModuleType | None:
    return next((module for module in load_feeds() if module.recognises(location)), None)


def _require_feed_module(config: "Config") -> ModuleType:
    if module := _find_feed_module(str(config.source.path)):
        return module
    raise InputError(f"{config.source.path} is not a stream, such as stream://HOST:PORT.")
