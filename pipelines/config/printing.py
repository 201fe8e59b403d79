"""Settings as TOML: a commented file, or the `--set` options that give the same."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

from intershot.pipelines.config.model import Config

# Their defaults are spelled out, since they say what a run computes.
_IN_FULL = ("source", "stft", "analysis")
_WIDTH = 100
COMMENTS: dict[str, dict[str, tuple[str, str]]] = {
    "source": {
        "path": ("The input: a file, a folder or a stream.", '"shot.h5"'),
        "chunk_size": ("Samples in a time chunk, which gives one spectrum.", ""),
        "max_chunks": ("Take only the first chunks.", "500"),
        "channels": ("The channels to read, if not all.", '["0101-2408"]'),
        "bad_channels": ("Channels to flag as marked_bad.", ""),
        "time_range": ("In s.", "[2.0, 4.0]"),
        "variable": ("The array of a generic file that is the signal.", '"signal"'),
        "time_variable": ("The one that is its time.", '"time"'),
        "time_axis": ("Which axis of the signal is time: 0 or 1.", "1"),
        "time_units": ("Of that time: s, ms, us or ns.", '"ms"'),
        "sample_rate": ("In Hz. It overrules the file.", "500e3"),
        "channel_names": ('In place of a generic file\'s: a list, or "numbered".', '"numbered"'),
        "complex_part": ("Of complex samples: real, imag, abs or angle.", '"real"'),
        "dark_window": ("In s: when ECEI sees no plasma.", "[-0.099, -0.089]"),
        "shot": ("It selects the ECEI optics, and overrules the file's name.", "22289"),
        "expect": ("Warn if the input is another.", '{shot = 22289, device = "GT"}'),
    },
    "preprocess": {
        "keep": ("Store the signal after these steps, as `preprocessed`.", ""),
        "sequence": ("The order of the steps that are given.", ""),
        "butterworth": ("A zero-phase filter for each chunk.", "{cutoff = [5e3, 50e3], order = 4}"),
        "iir": (
            "The same, designed from its pass band and its stop band.",
            "{passband = [5e3, 20e3], stopband = [4e3, 22e3], ripple_db = 1, attenuation_db = 40}",
        ),
        "wavelet": ("Wavelet denoising of each channel in time.", '{name = "db5", levels = 5}'),
    },
    "stft": {
        "nfft": ("Samples in a segment.", ""),
        "overlap": ("The share of them that the next segment has too.", ""),
        "window": ('As SciPy names it. Parameters go in a list: ["kaiser", 14].', ""),
        "detrend": ("Of each segment: constant, linear or none.", ""),
    },
    "analysis": {
        "statistics": ("phase_locking is another. auto_power is always stored.", ""),
        "pairs": ("all, neighbours, or {ref = [...], cmp = [...]}.", ""),
        "frequency_range": ("In Hz. It crops the stored spectra.", "[0, 100e3]"),
        "max_lag": ("In s. It crops the stored correlation.", "1e-4"),
        "backend": ("cpu, or cuda for NVIDIA GPUs (experimental).", ""),
        "enabled": ("With false, the samples are only brought into the store.", ""),
        "adaptive": ("True, or a coherence: skip the pairs of quiet chunks.", ""),
    },
    "store": {
        "path": ("The output.", '"shot.zarr"'),
        "report": ("Write the shot report beside it.", ""),
        "inner_pairs": ("The most pairs that are read together, if not 200 kB of them.", "64"),
    },
    "frames": {
        "time_range": ("In s: draw an image of each sample in this time.", "[2.7175, 2.7178]"),
        "folder": ("Where they go, if not beside the store.", '"frames"'),
        "step": ("Seconds between frames, if more than one sample.", "1e-5"),
        "preprocessed": ("Whether they show the signal after preprocessing.", ""),
    },
    "stream": {
        "timeout": ("Seconds without a new chunk after which a stream is given up.", ""),
        "stall_timeout": ("Seconds of silence after which a connection is made again.", ""),
        "streams": ("Parallel TCP streams.", ""),
        "data_ports": ("The ports that carry the samples, for a firewall.", '"27001-27008"'),
        "parameters": ("For the ADIOS2 engine.", "{QueueLimit = 16}"),
        "secret_file": ("The secret that both ends share.", '"~/.intershot-secret"'),
        "shot_id": ("Names the shot at a sender, and accepts only that at a receiver.", '"22289"'),
        "expected_chunks": ("The steps that Delta's generator will send.", "500"),
    },
    "kafka": {
        "client_file": ("The Kafka client's own settings, as key=value.", '"kafka.properties"'),
        "place_by": ("What gives an array its place in the shot: timestamp or id.", ""),
    },
    "watch": {
        "pattern": ("The names that a watch takes from its folders.", ""),
        "settle_time": ("Seconds for which a file must not have changed.", ""),
        "parallel_shots": ("Shots from folders that run at once.", ""),
        "idle_timeout": ("Seconds without a shot after which a watch ends.", "3600"),
    },
    "cluster": {
        "kind": ("local, slurm, allocation or existing.", ""),
        "site": ("A preset, or a .toml file.", '"perlmutter-cpu"'),
        "workers": ("Worker processes in all.", "8"),
        "dashboard_address": ("Where the dashboard listens.", '"127.0.0.1:8787"'),
        "dashboard_link": ("How its link is printed.", '"http://{host}:{port}/status"'),
        "retries": ("Further attempts at a chunk whose analysis fails.", ""),
        "timeout": ("Seconds without any progress after which a run stops.", ""),
        "queue_timeout": ("The same without any worker, as in Slurm's queue.", "3600"),
        "address": ("For existing: the scheduler.", '"tcp://127.0.0.1:8786"'),
        "scheduler_file": ("For existing, in place of the address.", '"scheduler.json"'),
        "queue": ("Slurm's --partition.", '"debug"'),
        "account": ("Slurm's --account.", '"m1234"'),
        "qos": ("Slurm's --qos.", '"debug"'),
        "constraint": ("Slurm's --constraint.", '"cpu"'),
        "walltime": ("Slurm's --time.", ""),
        "processes": ("Workers in one job, or on one node of a batch job.", "16"),
        "cores": ("CPUs for those.", "32"),
        "memory": ("Memory for those.", '"64GB"'),
        "gpus": ("Slurm's --gpus-per-node.", ""),
        "job_extra_directives": ("More options of sbatch, one each.", ""),
        "job_script_prologue": ("Lines of Bash to run first.", ""),
        "adaptive": ("Grow and shrink with the work.", ""),
        "min_workers": ("The fewest of an adaptive cluster.", ""),
        "idle_timeout": ("Seconds without work after which it shrinks.", ""),
        "interface": ("The network of the scheduler and the workers.", '"hsn0"'),
        "host": ("The scheduler's address, where its node lacks that interface.", '"login01"'),
        "tls": ("Without it, whoever reaches the scheduler can run code as you.", ""),
        "scratch": ("A shared folder for keys and logs.", '"$SCRATCH/intershot-jobs"'),
        "log_directory": ("Where the jobs' logs go.", '"logs"'),
        "local_directory": ("For Dask's work folder on each node.", '"$TMPDIR"'),
        "python": ("The jobs' interpreter.", '"python3"'),
        "image": ("A container image in which the workers start.", '"intershot:latest"'),
        "container_runtime": ("shifter, podman-hpc or podman.", ""),
    },
}


def format_config(config: Config) -> str:
    """Any other setting that was not given is there too, as a comment."""
    given = config.model_dump(mode="json", exclude_unset=True)
    lines = [line for note in config.notes for line in _comment(note)]
    for section, values in config.model_dump(mode="json").items():
        lines += ["", f"[{section}]"]
        for key, value in values.items():
            comment, example = COMMENTS[section][key]
            is_given = key in given.get(section, {})
            is_shown = is_given or section in _IN_FULL or (key == "kind" and section not in given)
            text = _as_toml(value) if value is not None else "{}"
            if text == "{}" and example:
                is_shown, text = False, example
            lines += [*_comment(comment), f"{'#' * (not is_shown)}{key} = {text}"]
    return "\n".join(lines).lstrip()


def format_assignments(config: Config) -> Iterator[str]:
    """What `parse_assignment` reads, for each setting that was given."""
    for section, values in config.model_dump(mode="json", exclude_unset=True).items():
        for key, value in values.items():
            if value is not None:
                yield f"{section}.{key}={_as_toml(value)}"


def _comment(text: str) -> list[str]:
    printable = "".join(sign if sign.isprintable() else " " for sign in text)
    return textwrap.wrap(printable, _WIDTH, initial_indent="# ", subsequent_indent="# ")


def _as_toml(value: Any) -> str:
    if isinstance(value, dict):
        items = (f"{_as_key(key)} = {_as_toml(it)}" for key, it in value.items() if it is not None)
        return "{" + ", ".join(items) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _as_key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else _as_toml(key)
