"""Makes the fixtures of the release that is checked out. README.md gives the command."""

import _thread
import argparse
import contextlib
import json
import os
import shutil
import socket
import sys
import tarfile
import time
from pathlib import Path

import h5py
import numpy as np
from distributed import WorkerPlugin

import intershot
from released import releases
from released.releases import MADE_IN, Release, as_flags
from support.processes import done_chunks, local_cluster, submit, wait_until
from support.streams import Role, in_background, sending

HOST_NAME = "lab"
WRITTEN_FILES = ("user_script.py", "own_statistics.py", "every_setting.toml")
RATE_HZ, MODE_HZ = 50e3, 6250.0
INPUTS = MADE_IN / "inputs"
ECEI_FILE = "ECEI.022289.GT.h5"
ECEI = {"source.chunk_size": 600, "stft.nfft": 64}
PROBES = {"source.chunk_size": 500, "stft.nfft": 32}
SENT = ECEI | {"stream.shot_id": "22289-GT"}
NAMES = ["north", "east", "süd", "west"]
HEIGHTS = [0.0, 0.02, 0.04, 0.06]
SENDER = {
    "sample_rate": RATE_HZ,
    "channels": NAMES,
    "t_start": 1.5,
    "chunk_size": 500,
    "units": "V",
    "R": [2.0] * 4,
    "z": HEIGHTS,
    "shot_id": "probes 7",
}
PREPROCESSING = {
    "preprocess.butterworth": {"cutoff": 1e3, "type": "highpass", "order": 2},
    "preprocess.iir": {"passband": 22e3, "stopband": 24e3, "attenuation_db": 20},
    "preprocess.wavelet": {"name": "db2", "levels": 1},
    "preprocess.keep": True,
    "source.bad_channels": ["west"],
    "stft.window": ["kaiser", 6],
    "stft.detrend": "linear",
    "analysis.statistics": ["coherence", "cross_phase", "cross_correlation", "phase_locking"],
    "analysis.pairs": {"ref": ["east", "north"], "cmp": NAMES, "both_orders": False},
    "analysis.frequency_range": [2e3, 20e3],
    "analysis.max_lag": 2e-4,
}
# A recipe's `becomes` names the store that it equals once it is finished.
STORES = {
    "ecei.zarr": {"input": ECEI_FILE, "settings": ECEI},
    "generic.zarr": {"input": "probes.npz", "settings": PROBES},
    "preprocessed.zarr": {"input": "probes.npz", "settings": PROBES | PREPROCESSING},
    "adaptive.zarr": {
        "input": "probes.npz",
        "settings": PROBES | {"analysis.adaptive": True},
        "filled": "generic.zarr",
    },
    "own.zarr": {
        "input": "probes.npz",
        "settings": PROBES | {"analysis.statistics": ["coherence"]},
        "own_statistics": ["quadrature", "total_power"],
    },
    "unfinished.zarr": {"input": ECEI_FILE, "settings": ECEI, "becomes": "ecei.zarr"},
    "stream.zarr": {"input": ECEI_FILE, "sent_with": SENT, "settings": {"stft.nfft": 64}},
    "stream-part.zarr": {
        "input": ECEI_FILE,
        "sent_with": SENT,
        "settings": {"stft.nfft": 64},
        "becomes": "stream.zarr",
    },
    "program.zarr": {"sender": SENDER, "settings": {"stft.nfft": 32}},
    "program-part.zarr": {
        "sender": SENDER,
        "settings": {"stft.nfft": 32},
        "becomes": "program.zarr",
    },
}
READS = ["xr.open_zarr(store, chunks=None)", "intershot.open(store)"]
METHODS = ["health()", "pair({b}, {a})", "average({a}, {b})", "rms_map(band=(5e3, 8e3))"]
MORE_METHODS = [
    "sel(time=(0.02, 0.06), band=(2e3, 9e3), channels='0101-0202')",
    "pair({a}, {b}, nfft=32, step=0.01)",
    "average({a}, {b}, time=(0.02, 0.06), nfft=128, confidence=0.9)",
    "spectrogram()",
    "spectrogram({a}, {b})",
    "images(time=(0.03, 0.032), band=(5e3, 8e3))",
    "images(time=(0.03, 0.032), band=(5e3, 8e3), denoise='svd', rank=2)",
    "band_rms(band=(5e3, 8e3))",
    "coherence_map({a}, band=(5e3, 8e3))",
    "coherence_map(band=(5e3, 8e3))",
    "phase_velocity(band=(5e3, 8e3))",
    "correlation({a})",
    "wavenumber_spectrum()",
    "bicoherence({a})",
    "moments()",
    "modes()",
]
# `config` prints these defaults as comments. Its other comments are only examples.
COMMENTED_DEFAULTS = [
    "preprocess.keep", "preprocess.sequence", "store.report", "frames.preprocessed",
    "stream.timeout", "stream.stall_timeout", "stream.streams", "kafka.place_by", "watch.pattern",
    "watch.settle_time", "watch.parallel_shots", "cluster.retries", "cluster.timeout",
    "cluster.walltime", "cluster.gpus", "cluster.job_extra_directives",
    "cluster.job_script_prologue", "cluster.adaptive", "cluster.min_workers",
    "cluster.idle_timeout", "cluster.tls", "cluster.container_runtime",
]  # fmt: skip
CHOICES = {
    "source.time_units": ["s", "ms", "us", "ns"],
    "source.complex_part": ["real", "imag", "abs", "angle"],
    "source.channel_names": ["numbered"],
    "preprocess.butterworth": [
        "{cutoff = [1, 2]}",
        "{cutoff = [1, 2], type = 'bandstop'}",
        "{cutoff = 1, type = 'lowpass'}",
    ],
    "preprocess.iir": [
        "{passband = 1, stopband = 2}",
        "{passband = 1, stopband = 2, family = 'butter'}",
        "{passband = 1, stopband = 2, family = 'cheby2'}",
    ],
    "preprocess.wavelet": ["{levels = 2}"],
    "stft.window": ["hft248d", "Hamming"],
    "stft.detrend": ["constant", "linear", "NONE"],
    "analysis.statistics": ["coherence,cross_phase", "[]", "auto_power"],
    "analysis.pairs": ["neighbours", "neighbors", "{ref = ['a'], cmp = ['b']}"],
    "analysis.adaptive": ["true"],
    "cluster.kind": ["local", "slurm", "allocation"],
    "cluster.site": ["perlmutter-cpu", "perlmutter-gpu"],
    "cluster.container_runtime": ["shifter", "podman-hpc", "podman"],
}


class SlowWorker(WorkerPlugin):
    """Delays every task, so that a tiny run can be interrupted half-way."""

    name = "slow"

    def transition(self, key, start, finish, **_):
        if finish == "executing":
            time.sleep(0.7)


def write_inputs():
    INPUTS.mkdir()
    rng = np.random.default_rng(0)
    at = np.arange(4700)
    with h5py.File(INPUTS / ECEI_FILE, "w") as file:
        group = file.create_group("ECEI")
        group.attrs.update(SampleRate=[RATE_HZ / 1e3], TriggerTime=[-0.012, 61.1, 60.0])
        group.attrs.update(TFcurrent=18.0, Mode="X", LoFreq=79.5, LensFocus=503.0, LensZoom=200.0)
        for row, column in np.ndindex(3, 2):
            wave = np.sin(2 * np.pi * MODE_HZ / RATE_HZ * at - 0.5 * row) * (1 + row + column)
            plasma = 1 + 0.01 * wave * (abs(at - 3000) < 1200) + rng.normal(0, 0.01, len(at))
            volts = plasma * (at >= 600) + 0.05 * row + rng.normal(0, 0.003, len(at))
            if (row, column) == (2, 1):
                volts[3600:] = volts[3600]
            name = f"ECEI_GT{row + 1:02d}{column + 1:02d}/Voltage"
            group[name] = np.rint(volts * 1e4).astype(np.int16)
    at = np.arange(3020)  # The last chunk is too short to analyse.
    waves = np.sin(2 * np.pi * MODE_HZ / RATE_HZ * at - 0.4 * np.arange(4)[:, None])
    signal = 2 * waves * (abs(at - 1750) < 750) + rng.standard_normal(waves.shape)
    # Few bits in each sample let the archives compress.
    signal = (np.rint(signal * 32) / 32).astype(np.float32)
    facts = {"fs": RATE_HZ, "t0": 1.5, "channel": NAMES, "R": [2.0] * 4, "z": HEIGHTS}
    np.savez(INPUTS / "probes.npz", signal=signal, **facts)


def make_file_stores(release, client):
    for name, recipe in STORES.items():
        if not recipe.keys() & {"sent_with", "sender", "becomes"}:
            settings = release.settings(recipe)
            intershot.run(INPUTS / recipe["input"], name, settings=settings, client=client)

    def interrupt():
        wait_until(lambda: done_chunks(Path("unfinished.zarr")))
        _thread.interrupt_main()

    with local_cluster(1) as slow:
        slow.register_plugin(SlowWorker())
        with in_background(interrupt), contextlib.suppress(KeyboardInterrupt):
            intershot.run(INPUTS / ECEI_FILE, "unfinished.zarr", settings=ECEI, client=slow)


def make_streams(client):
    def receive(address, name):
        settings = STORES[name]["settings"] | {"stream.timeout": 10}
        with contextlib.suppress(intershot.IncompleteRunError):
            intershot.run(address, name, settings=settings, client=client)

    with sending(INPUTS / ECEI_FILE, *as_flags(SENT)) as sender:
        receive(sender.address, "stream.zarr")
    with (
        sending(INPUTS / ECEI_FILE, *as_flags(SENT)) as sender,
        Role("relay", sender.address, "--listen=127.0.0.1:0", "--spool=spool") as relay,
    ):
        assert sender.wait() == 0
        relay.process.terminate()
        relay.wait()
    shutil.copytree("spool", "half")
    for file in sorted(Path("half").glob("*/*.npy"))[4:]:
        file.unlink()
    with sending("half") as sender:
        receive(sender.address, "stream-part.zarr")

    sender, samples = releases.start_program(SENDER, INPUTS, "spill", close_timeout=0)
    with sender:
        sender.put(samples)
    sender, samples = releases.start_program(SENDER, INPUTS, "unused")
    with in_background(receive, sender.address, "program.zarr"), sender:
        sender.put(samples)
    sender, samples = releases.start_program(SENDER, INPUTS, "unused")
    with (
        in_background(receive, sender.address, "program-part.zarr"),
        contextlib.suppress(RuntimeError),
        sender,
    ):
        sender.put(samples[:, :1500])
        raise RuntimeError


def succeed(*arguments, **options):
    result = submit(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def make_jobs(folder):
    environment = os.environ | {"PATH": releases.stand_in_slurm(MADE_IN)}
    cluster = {
        "cluster.workers": 1,
        "cluster.interface": "lo",
        "cluster.dashboard_address": "127.0.0.1:0",
        "cluster.python": str(MADE_IN / "bin/python"),
    }
    flags = as_flags(ECEI | cluster)
    run = ["run", INPUTS / ECEI_FILE, "-o", "queued.zarr", *flags]
    succeed(*run, "--batch", "--overwrite", "--report", env=environment)
    shutil.copy(".queued.zarr.job", folder / "queued.zarr.job")
    shutil.copy("bin/submitted.sh", folder / "batch_run.sh")
    Path("today").mkdir()
    watch = ["watch", "today", "-o", "day", *flags, "--batch"]
    waits = as_flags({"watch.idle_timeout": 1, "watch.settle_time": 0.1})
    more = {"cluster.scratch": str(MADE_IN / "jobs"), "cluster.local_directory": str(MADE_IN)}
    worker = [*run, *as_flags(more), "--set=cluster.kind=slurm"]
    scripts = {
        "batch_watch.sh": [*watch, *waits],
        "worker_tls.sh": worker,
        "worker.sh": [*worker, "--set=cluster.tls=false"],
    }
    for name, arguments in scripts.items():
        (folder / name).write_text(succeed(*arguments, "--dry-run", env=environment))


def record_store(store):
    first, second = map(repr, intershot.open(store).channel.to_numpy()[[0, 2]].tolist())
    methods = METHODS + MORE_METHODS * (store.name == "ecei.zarr")
    calls = [f"intershot.open(store).intershot.{it.format(a=first, b=second)}" for it in methods]
    return {
        "summary": releases.describe_summary(intershot.status(store)),
        "digests": releases.digests(store),
        "results": {
            it: releases.describe_result(releases.answer(store, it)) for it in READS + calls
        },
    }


def record_settings(folder):
    given, commented = releases.printed_settings()
    every, lacking = releases.printed_settings(folder / "every_setting.toml")
    assert not lacking, f"every_setting.toml lacks {list(lacking)}"
    return {
        "defaults": given | {key: commented[key] for key in COMMENTED_DEFAULTS},
        "unset": [key for key in commented if key not in COMMENTED_DEFAULTS],
        "every_setting": every,
        "choices": {
            f"{key}={value}": releases.printed_settings(f"--set={key}={value}")[0][key]
            for key, values in CHOICES.items()
            for value in values
        },
    }


def record_outputs(client):
    succeed("profile", "ecei.zarr", "--json=profile.json")
    bench = ["--chunks=4", *as_flags(ECEI | {"cluster.dashboard_address": "127.0.0.1:0"})]
    bench += ["--sweep=cluster.workers=1"]
    succeed("bench", INPUTS / ECEI_FILE, *bench, "--json=bench.json")
    profile_keys, bench_keys = (
        sorted(releases.key_paths(json.loads(Path(name).read_text())))
        for name in ("profile.json", "bench.json")
    )
    return {
        "routes": ["/status", "/intershot", "/metrics"],
        "metrics": releases.describe_metrics(client),
        "profile": profile_keys,
        "bench": {"input": ECEI_FILE, "flags": bench, "keys": bench_keys},
    }


def pack(name, folder):
    def without_owner(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    with tarfile.open(folder / f"{name}.tar.gz", "w:gz") as archive:
        archive.add(name, filter=without_owner)


def make(folder):
    def write(name, content):
        (folder / name).write_text(json.dumps(content, indent=1) + "\n")

    write_inputs()
    with local_cluster(2) as client:
        make_file_stores(Release(folder), client)
        make_streams(client)
        write("outputs.json", record_outputs(client))
    make_jobs(folder)
    Path("recorded").mkdir()
    for name, recipe in STORES.items():
        assert intershot.status(name).complete != ("becomes" in recipe), name
        Path("recorded", f"{name}.json").write_text(json.dumps(record_store(MADE_IN / name)))
        intershot.report(name, json=f"recorded/{name}.report.json")
    for name in [*STORES, "inputs", "spool", "spill", "recorded"]:
        pack(name, folder)
    shutil.copy("recorded/ecei.zarr.report.json", folder / "report.json")
    write("stores.json", STORES)
    write("settings.json", record_settings(folder))
    write("commands.json", releases.describe_commands())
    write("python.json", {"all": intershot.__all__, "calls": releases.describe_python("ecei.zarr")})
    (folder / "SHA256SUMS").write_text(Release(folder).checksums())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", help="The name of the new folder, such as the commit's.")
    parser.add_argument("written", type=Path, help=f"A folder with {', '.join(WRITTEN_FILES)}.")
    options = parser.parse_args()
    target = Path(__file__).resolve().parent / options.release
    if target.exists():
        sys.exit(f"{target} exists, and a release's fixtures are never made again.")
    if socket.gethostname() != HOST_NAME:
        sys.exit(f"Run this under the host name {HOST_NAME}, so that no fixture has the real one.")
    if MADE_IN.exists():
        sys.exit(f"{MADE_IN} is in the way. Remove it first.")
    draft = MADE_IN / "draft"
    draft.mkdir(parents=True)
    for name in WRITTEN_FILES:
        shutil.copy(options.written / name, draft)
    os.chdir(MADE_IN)
    make(draft)
    shutil.move(draft, target)
    shutil.rmtree(MADE_IN)


if __name__ == "__main__":
    main()
