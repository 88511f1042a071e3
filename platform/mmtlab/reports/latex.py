"""A comparison as a paper has it: one booktabs table of systems by test sets."""

from collections.abc import Sequence

from mmtlab.reports.comparison import Comparison, Summary
from mmtlab.reports.labels import LOWER_IS_BETTER, METRICS, split_label, system_label

ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
ESCAPES |= {character: "\\" + character for character in "&%$#_{}"}
MOST_IN_ONE_COLUMN = 2  # score columns; a table with more spans the page
SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"

Column = tuple[str, str]  # a split and a metric


def escaped(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(ESCAPES))


def paper_table(comparison: Comparison, remarks: Sequence[str]) -> str:
    """The remarks follow as comments."""
    systems = comparison.systems
    columns = [
        (split, metric)
        for split in comparison.judged_on
        for metric in comparison.metrics
        if any(metric in system.scores[split] for system in systems)
    ]
    environment = "table*" if len(columns) > MOST_IN_ONE_COLUMN else "table"
    rows = [
        _line([escaped(system_label(system.name)), *(_cell(comparison, system, column) for column in columns)])
        for system in systems
    ]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        rf"\begin{{{environment}}}[t]",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        SHRINK_TO_FIT,
        rf"\begin{{tabular}}{{l{'l' * len(columns)}}}",
        r"\toprule",
        *_heading(columns),
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\caption{{{_caption(comparison)}}}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join([*lines, *(f"% {' '.join(remark.split())}" for remark in remarks)])


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _heading(columns: Sequence[Column]) -> list[str]:
    splits = [split for split, _ in columns]
    groups, rules = [], []
    for split in dict.fromkeys(splits):
        start, width = splits.index(split) + 2, splits.count(split)
        groups.append(rf"\multicolumn{{{width}}}{{c}}{{{escaped(split_label(split))}}}")
        rules.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
    names = [METRICS[metric] + (r"\,$\downarrow$" if metric in LOWER_IS_BETTER else "") for _, metric in columns]
    centred = [rf"\multicolumn{{1}}{{c}}{{{name}}}" for name in names]
    return [_line(["", *groups]), "".join(rules), _line(["System", *centred])]


def _cell(comparison: Comparison, system: Summary, column: Column) -> str:
    split, metric = column
    score = system.scores[split].get(metric)
    if score is None:
        return "--"
    means = [other.scores[split][metric].mean for other in comparison.systems if metric in other.scores[split]]
    best = min(means) if metric in LOWER_IS_BETTER else max(means)
    figure = f"{score.mean:.2f}"
    padding = r"\phantom{0}" * (len(f"{max(means):.2f}") - len(figure))  # it aligns the decimal points
    cell = padding + (rf"\textbf{{{figure}}}" if figure == f"{best:.2f}" and len(means) > 1 else figure)
    if score.std is not None:
        cell += rf"{{\scriptsize\,$\pm${score.std:.2f}}}"
    if metric == comparison.metric:
        for test in comparison.tests:
            if (test.kind, test.system, test.split) == ("baseline", system.name, split) and test.significant:
                cell += r"$^\dagger$" if test.delta > 0 else r"$^\ddagger$"
    return cell


def _caption(comparison: Comparison) -> str:
    counts = sorted({len(system.seeds) for system in comparison.systems})
    sentences = []
    if counts[-1] > 1:
        seeds = f"{counts[0]}" if len(counts) == 1 else f"up to {counts[-1]}"
        sentences.append(rf"Mean $\pm$ standard deviation over {seeds} seeds.")
    if len(comparison.systems) > 1:
        sentences.append("The best score is in bold.")
    tests = [test for test in comparison.tests if test.kind == "baseline" and not test.lacks]
    if tests:
        marks = r"$\dagger$: higher"
        if any(test.significant and test.delta < 0 for test in tests):
            marks = r"$\dagger$/$\ddagger$: higher/lower"
        luck = "a paired bootstrap over sentences" + (" and Student's $t$ over seeds" if counts[-1] > 1 else "")
        sentences.append(
            f"{marks} {METRICS[comparison.metric]} than {escaped(system_label(comparison.baseline))} "
            f"($p<0.05$ by {luck}, Holm-corrected)."
        )
    tested = {comparison.baseline, *(test.system for test in tests)}
    if untested := [escaped(system_label(system.name)) for system in comparison.systems if system.name not in tested]:
        sentences.append(f"Not tested: {'; '.join(untested)}." if tests else "Significance was not tested.")
    return " ".join(sentences) or "Scores."
