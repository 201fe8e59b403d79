"""The data behind a page's plots, as NetCDF files that `xarray.open_dataset` reads."""

import re
from collections.abc import Mapping

import xarray as xr

from intershot._viewer import box, picture
from intershot._viewer.choice import Choice
from intershot._viewer.served import Snapshot
from intershot.cluster.dashboard.widgets import as_text
from intershot.pipelines.core.errors import InputError


def as_file(snapshot: Snapshot, query: Mapping[str, str]) -> tuple[str, bytes]:
    """Return a name and the content: of the box if the query has one, or else of the picture."""
    view = snapshot.view
    choice, complaints = Choice.parse(query)
    choice, more = picture.fitted(view, choice, snapshot.report)
    if complaints or more:
        raise InputError(" ".join([*complaints, *more]))
    if choice.box is None:
        trace = picture.trace(view, choice)
        trace = trace.rename({name: f"trace_{name}" for name in map(str, trace.variables)})
        data = trace.assign({choice.show: picture.spectrogram(view, choice)})
    else:
        found = box.examine(view, choice, None)
        data = found.structure.assign(rms=found.rms)
        if found.fit is not None:
            fit = found.fit.reset_coords(drop=True).reindex(channel=data["channel"])
            data = data.assign({f"fit_{name}": values for name, values in fit.items()})
        data.attrs["python"] = found.code
    name = file_name(snapshot, choice.show if choice.box is None else "box")
    return f"{name}.nc", bytes(_named(data, snapshot.name).to_netcdf(engine="scipy"))


def file_name(snapshot: Snapshot, subject: str) -> str:
    """Name a download after its shot, without a suffix."""
    return "-".join([*re.findall(r"\w+", snapshot.name), subject])


def _named(data: xr.Dataset, shot_name: str) -> xr.Dataset:
    """Name the shot as the page does, and spell out what is not Unicode in a file's name."""
    of_variables = [it.attrs for it in data.variables.values() if "shot" in it.attrs]
    for attributes in (data.attrs, *of_variables):
        attributes["shot"] = as_text(shot_name)
    return data
