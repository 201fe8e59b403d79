"""Score the search for modes on random shots whose truth is known.

tests/support/random_shots.py says what the shots hold, and what their amplitude means.
tests/support/scoring.py says when a mode counts as found.
"""

import shutil
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from harness import Report, count_option, folder_option, local_cluster, scratch_folder, subject

import intershot

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.random_shots import random_shot
from support.scoring import score

# Lower seeds are for tuning the search, so a score on them would flatter it.
FIRST_UNSEEN_SEED = 1000
LEAST_FOUND_PERCENT, MOST_INVENTED = 95, 0.1
RMS_TOLERANCE = 0.1

main = subject(__doc__)


def shot_options(n_shots):
    def decorate(command):
        first = f"Start at this seed. Those below {FIRST_UNSEEN_SEED} are for tuning."
        options = [
            count_option("--shots", n_shots, "Score this many shots."),
            count_option("--first-seed", FIRST_UNSEEN_SEED, first, minimum=0),
            click.option("--verbose", is_flag=True, help="Print each mistake, with its seed."),
            folder_option(),
        ]
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


@main.command("score")
@shot_options(200)
def score_shots(shots, first_seed, verbose, folder):
    """Score shots whose modes have 1 to 30 times the noise's amplitude."""
    seeds = range(first_seed, first_seed + shots)
    with Report() as report, scratch_folder(folder) as scratch, local_cluster(scratch) as client:
        results = [examine(seed, None, scratch, client, verbose) for seed in seeds]
        scores = [each for _, each in results]
        modes = [mode for each in scores for mode in each.modes]
        print(f"Seeds {seeds[0]} to {seeds[-1]}, with {len(modes)} modes")
        report_targets(report, "", scores, has_targets=True)
        report_descriptions(report, [mode for mode in modes if mode.found])
        print_other_findings(results)
        print_breakdown("Kind", modes, lambda mode: mode.kind)
        print_breakdown("Amplitude", modes, lambda mode: bracket(mode.amplitude, [1, 2, 4, 10, 30]))
        print_breakdown(
            "Cycles", modes, lambda mode: bracket(mode.n_cycles, [10, 30, 300, 3000, np.inf])
        )


@main.command()
@shot_options(60)
@click.option(
    "--amplitude",
    "amplitudes",
    multiple=True,
    default=(0.1, 0.2, 0.5, 1, 2, 5, 30),
    type=click.FloatRange(0, min_open=True),
    help="Give every mode this amplitude over the noise. Repeat it for each point of the curve.",
)
def curve(shots, first_seed, verbose, folder, amplitudes):
    """Score the same shots at each amplitude. The targets hold from amplitude 1 upward."""
    seeds = range(first_seed, first_seed + shots)
    with Report() as report, scratch_folder(folder) as scratch, local_cluster(scratch) as client:
        print(f"Seeds {seeds[0]} to {seeds[-1]}")
        for amplitude in amplitudes:
            scores = [examine(seed, amplitude, scratch, client, verbose)[1] for seed in seeds]
            report_targets(report, f"Amplitude {amplitude:g}. ", scores, amplitude >= 1)


def examine(seed, amplitude, scratch, client, verbose):
    """Run and report one shot as a user would, and give the shot and its score."""
    shot, store = random_shot(seed, amplitude), scratch / "shot.zarr"
    path, settings = shot.write(scratch / "shot.npz"), {"analysis.statistics": []}
    try:
        intershot.run(path, store, settings=settings, client=client, progress=False)
        result = score(shot, intershot.report(store, scratch / "report.html"))
    except Exception as error:
        error.add_note(f"The shot was random_shot({seed}, {amplitude}).")
        raise
    shutil.rmtree(store)
    if verbose:
        for line in result.describe().splitlines():
            print(f"  seed {seed}: {line}", flush=True)
    # Hundreds of shots' samples would fill the memory.
    return replace(shot, signal=None), result


def report_targets(report, prefix, scores, has_targets):
    least, most = (LEAST_FOUND_PERCENT, MOST_INVENTED) if has_targets else (None, None)
    if found := [mode.found for each in scores for mode in each.modes]:
        label = f"{prefix}Found with the right n and times ({sum(found)} of {len(found)})"
        report.figure(label, 100 * np.mean(found), "%", at_least=least)
    invented = [len(each.invented) for each in scores]
    label = f"{prefix}Invented modes ({sum(invented)} in {len(scores)} shots)"
    report.figure(label, np.mean(invented), "a shot", at_most=most)


def report_descriptions(report, found):
    if not found:
        return
    errors = np.abs([mode.rms_error for mode in found])
    report.figure("Error in the RMS", 100 * errors, "%", at_most=100 * RMS_TOLERANCE)
    label = f"RMS within {100 * RMS_TOLERANCE:g} %, of those found"
    report.figure(label, 100 * np.mean(errors <= RMS_TOLERANCE), "%")
    is_right = [mode.behaviour_right for mode in found]
    report.figure("Behaviour right, of those found", 100 * np.mean(is_right), "%")


def print_other_findings(results):
    counts = defaultdict(lambda: np.zeros(3, int))
    for shot, each in results:
        # Without a mode, nothing could show that a coil is reversed.
        reversed_coils = shot.reversed_channels if shot.modes else ()
        for name, *lists in (
            ("Pick-up lines", shot.pickup, each.missed_pickup, each.invented_pickup),
            ("Bursts", shot.events, each.missed_events, each.invented_events),
            ("Reversed coils", reversed_coils, each.missed_reversed, each.invented_reversed),
        ):
            counts[name] += [len(things) for things in lists]
    for name, (n_true, n_missed, n_invented) in counts.items():
        print(f"{name}: {n_true - n_missed} of {n_true} found, and {n_invented} invented")


def bracket(value, edges):
    """Give the two edges between which a value lies."""
    index = int(np.clip(np.searchsorted(edges, value, "right"), 1, len(edges) - 1))
    return edges[index - 1], edges[index]


def print_breakdown(title, modes, group_of):
    """Print a table of how many modes of each group were found, and what was wrong with others."""
    groups = defaultdict(list)
    for each in modes:
        groups[group_of(each.mode)].append(each)
    print(f"\n{title:<16}{'Found':>12}  Faults of the missed")
    for group, members in sorted(groups.items()):
        name = group if isinstance(group, str) else "{:g} to {:g}".format(*group)
        found = f"{sum(each.found for each in members)} of {len(members)}"
        faults = Counter(fault for each in members for fault in each.faults).most_common()
        listed = ", ".join(f"{fault} {count}" for fault, count in faults)
        print(f"{name:<16}{found:>12}  {listed}".rstrip())


if __name__ == "__main__":
    main()
