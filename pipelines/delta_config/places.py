"""Where a Delta configuration's samples come from, and where its results go."""

import os
from pathlib import Path

from intershot.pipelines.delta_config.tables import REQUIRED, Table, Translation
from intershot.pipelines.ecei.grid import rectangle
from intershot.pipelines.setting_types import expand_path

_WHOLE_CAMERA = "0101-2408"
_FILE_ENGINES = ("bp", "bp3", "bp4", "bp5", "bpfile", "file", "filestream")


def translate_input(root: Table, folder: Path, result: Translation, *, has_input: bool) -> str:
    """Gives the name of Delta's stream."""
    diagnostic = root.table("diagnostic")
    source = diagnostic.table("datasource")
    source.skip("datatype")
    shot, device = diagnostic.get("shotnr", int), diagnostic.get("dev", str)
    ranges, n_chunks = _channel_ranges(source), source.get("num_chunks", int)
    result.set("source.expect", shot=shot, device=device)
    result.set(
        "source",
        chunk_size=source.get("chunk_size", int),
        max_chunks=n_chunks,
        channels=ranges,
        dark_window=source.get("t_norm", list),
    )
    result.set("stream", expected_chunks=n_chunks)
    stream = f"KSTAR_{shot or 0:05d}_ECEI_{device or ''}_{(ranges or [_WHOLE_CAMERA])[0]}"
    file, transport = source.get("source_file", str), root.table("transport_rx")
    root.skip("transport_tx")  # the generator's
    if has_input:
        root.skip("transport_rx")
    elif transport.get("engine", str, "bp4").lower() not in _FILE_ENGINES:
        _translate_stream(transport, stream, result)
    else:
        root.skip("transport_rx")
        # Delta's generator copies the source file into a BP file, which may be all that is here.
        names = filter(None, (file, f"{stream}.bp", stream))
        found = (name for name in names if os.access(folder / expand_path(name), os.R_OK))
        result.set("source", path=next(found, file))
    return stream


def translate_storage(storage: Table, name: str, result: Translation) -> None:
    """`name` is the store's, or empty for a folder of stores."""
    backend = storage.get("backend", str, "null").lower()
    storage.skip("datastore")
    folders = [storage.get(key, str) for key in ("datadir", "basedir")]
    folder = next(filter(None, folders[::-1] if backend == "numpy" else folders), None)
    result.set("store", path=str(Path(folder or Path.cwd(), name)))
    kind = {"mongo": "Mongo", "numpy": "NumPy"}.get(backend, backend)
    result.notes.append(f"Delta's {kind} storage becomes a Zarr store.")


def _channel_ranges(source: Table) -> list[str] | None:
    """Without a device's letters, since the file has the last word on those."""
    given = source.get("channel_range")
    texts = [given] if isinstance(given, str) else given
    if texts is None:
        return None
    if not (isinstance(texts, list) and texts and all(rectangle(str(it).upper()) for it in texts)):
        raise source.refusal("channel_range", f'rectangles such as ["{_WHOLE_CAMERA}"]')
    return ["".join(sign for sign in str(text) if not sign.isalpha()) for text in texts]


def _translate_stream(transport: Table, stream: str, result: Translation) -> None:
    engine, given = transport.get("engine", str).lower(), transport.table("params")
    keys = {key.lower(): key for key in given}
    host, port, timeout = (keys.pop(it.lower(), it) for it in ("IPAddress", "Port", "Timeout"))
    if engine == "dataman":
        path = (
            f"dataman://{given.get(host, str, REQUIRED)}:{given.get(port, int, REQUIRED)}/{stream}"
        )
    elif engine == "sst":
        path = f"{stream}.sst"
        given.skip(host, port)
    else:
        raise transport.refusal("engine", "BP4, BP5, SST or DataMan")
    parameters = {key: given.get(key) for key in keys.values()}
    result.set("source", path=path)
    result.set("stream", timeout=given.get(timeout), parameters=parameters)
    result.notes.append(f"The input is transport_rx's stream, {path}. An INPUT would win over it.")
