"""A verdict in plain sentences, with the command that makes what it lacks."""

import shlex
from collections.abc import Sequence
from itertools import count

from mmtlab.reports.comparison import Test, Verdict
from mmtlab.reports.labels import CONTROLS, METRICS
from mmtlab.reports.significance import FEWEST_ROWS
from mmtlab.reports.verdicts import Case

ENOUGH_SEEDS = 3


def verdict_of(case: Case, metric: str, against_baseline: Sequence[Test]) -> Verdict:
    rows = sum(map(len, case.rows.values()))
    sentence = _sentence(case, metric, against_baseline)
    if list(case.rows) == ["valid"]:
        sentence = f"On validation data, not on a test set: {sentence[0].lower()}{sentence[1:]}"
    details = [f"The model {'looks' if case.looks else 'is not shown to look'} at the image: "]
    details[0] += f"{_figures(case.shuffles, metric)}."
    if rows < case.total:
        details.append(
            f"{case.total - rows} of {case.total} rows were left out, because training had their sentence or image."
        )
    elif case.unseen == case.total:
        details.append(f"Training had none of the {case.total} rows' sentences or images.")
    if unjudged := [split for split in case.system.first.splits if split not in (*case.rows, "valid")]:
        details.append(f"It does not rest on: {', '.join(unjudged)}.")
    command = None
    if case.label in ("no control", "one seed", "evaluate again"):
        command = _command(case)
        details.append(f"For a verdict, {'run its job again with these test sets, or ' * (case.unseen is None)}run:")
    return Verdict(
        label=case.label,
        sentence=sentence,
        detail=" ".join(details),
        rows=rows,
        left_out=case.total - rows,
        command=command,
    )


def _sentence(case: Case, metric: str, against_baseline: Sequence[Test]) -> str:
    gains = _figures(case.gains, metric, with_p=not case.obstacle)
    match case.label:
        case "helps" | "hurts":
            return f"The image {case.label}: {gains}."
        case "learnt nothing":
            return (
                "The model learnt nothing: its translations fit their own references no better than other rows'. "
                "Train it for longer, or check its data and learning rate."
            )
        case "no control":
            opening = "No matched control is among these runs, so it is open whether the image helps"
            unmatched = _figures(against_baseline, metric, with_p=False)
            return f"{opening}; unmatched, it scores {unmatched}." if unmatched else f"{opening}."
        case "evaluate again" if case.decoded_otherwise:
            controls = " and ".join(CONTROLS[kind] for kind in case.decoded_otherwise)
            return f"No verdict, since it was never decoded with the same search as its {controls}. It scores {gains}."
        case "evaluate again":
            return f"No verdict, since this evaluation does not record which rows training had. It scores {gains}."
        case "no unseen rows":
            assert case.unseen is not None
            if case.unseen == case.total:
                reason = f"{case.total} rows are too few"
            else:
                seen = case.total - case.unseen
                reason = f"training had the sentence or the image of {seen} of the {case.total} rows"
            return (
                f"No verdict, since {reason}; it needs at least {FEWEST_ROWS} that are new in both. "
                f"On all rows it scores {gains}."
            )
        case "one seed":
            whose = "" if case.system in case.with_one_seed else f" of {case.with_one_seed[0].name}"
            return f"One seed{whose} cannot tell the image's effect from luck. It scores {gains}."
    if all(test.significant for test in case.gains) and not case.looks:
        return f"The image's effect is not significant: it scores {gains}, but nothing shows that the image is why."
    return f"The image's effect is not significant: {gains}."


def _figures(tests: Sequence[Test], metric: str, with_p: bool = True) -> str:
    def figure(test: Test) -> str:
        against = f"its {CONTROLS[test.kind]}" if test.kind in CONTROLS else test.against
        p = f" (p = {test.p_holm:.2g})" if with_p and not test.lacks else ""
        return f"{test.delta:+z.1f} {METRICS[metric]} against {against}{p}"

    return " and ".join(map(figure, tests))


def _command(case: Case) -> str:
    """The run's own job file has every setting, so this trains only what is missing."""
    first = case.system.first
    assert first.folder and first.search
    seeds = {seed for system in (case.system, *case.controls.values()) for seed in system.seeds}
    unused = (seed for seed in count(1) if seed not in seeds)
    while len(seeds) < ENOUGH_SEEDS:
        seeds.add(next(unused))
    workspace = first.folder.workspace
    words = ["mmtlab", "run", str(workspace.fetch(first.folder.job_file))]
    words.append(f"seed=[{','.join(map(str, sorted(seeds)))}]")
    words.append(f"controls=[{','.join(case.controls or first.controls)}]")
    if job := first.folder.job():
        words += [f"evaluate.{key}={value}" for key, value in first.search if getattr(job.evaluate, key) != value]
    return shlex.join([*words, "--workspace", workspace.location])
