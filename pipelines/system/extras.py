"""The optional extras of pyproject.toml, and the message for one that is not installed."""

import importlib.util

from intershot.pipelines.core.errors import InputError

_KAFKA = ("confluent_kafka", "streaming_data_types")
_MODULES = {
    "kafka": _KAFKA,
    "epics": (*_KAFKA, "p4p"),
    "mdsplus": ("mdsthin",),
    "imas": ("imas", "imas_core", "netCDF4"),
    "remote": ("aiohttp", "s3fs"),
    "tdms": ("nptdms",),
    "hdf5-filters": ("hdf5plugin",),
}


def require_extra(extra: str) -> None:
    """Raise an InputError that says how to install the extra, unless it is installed."""
    if lacking := [name for name in _MODULES[extra] if importlib.util.find_spec(name) is None]:
        raise InputError(
            f"This needs Intershot's optional extra '{extra}', and {lacking[0]} is not installed. "
            f"In Intershot's checkout, run: pip install '.[{extra}]'"
        )
