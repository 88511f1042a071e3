"""Results as the terminal shows them."""

import shlex

from mmtlab.cli.common import Result


def comparison(result: Result, form: str = "text") -> str:
    from mmtlab.evaluation.tables import remarks_of, render, tables_of

    return render(tables_of(result), remarks_of(result), form) + "\n"


def _table(title: str, rows: list[dict[str, object]], remarks: list[str]) -> str:
    from mmtlab.evaluation.tables import Table, render

    header = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[f"{v:.2f}" if isinstance(v := row.get(key, ""), float) else str(v) for key in header] for row in rows]
    return render([Table(title, header, cells)], remarks, "text") + "\n"


def run(result: Result) -> str:
    if result["until"] != "evaluate":
        return f"Stopped after {result['until']}, in {result['workspace']}.\n" + "".join(
            f"{r['model']}\n" for r in result["runs"]
        )
    shown = {"bleu": "BLEU", "word_accuracy": "words %", "contrastive_accuracy": "contrastive %"}
    rows = []
    for entry in result["runs"]:
        for split, scores in entry["scores"].items():
            row = {"method": entry["method"], "seed": entry["seed"], "split": split}
            row |= {label: scores[key] for key, label in shown.items() if key in scores}
            row |= {key: scores[key] for key in scores["signatures"] if key != "bleu"}
            shuffled = entry["probes"][split].get("shuffled", {})
            rows.append(row | {f"shuffled {label}": shuffled[key] for key, label in shown.items() if key in shuffled})
    remarks = list(dict.fromkeys(note for entry in result["runs"] for note in entry["notes"]))
    remarks += [
        f"{name}: {v['sentence']} {v['detail']}" for name, v in result.get("comparison", {}).get("verdicts", {}).items()
    ]
    remarks += ["", "Models:", *(f"  {entry['model']}" for entry in result["runs"])]
    return _table("Scores", rows, [*remarks, f"Report: {result['report']}"] if "report" in result else remarks)


def demo(result: Result) -> str:
    workspace, model, job = (
        shlex.quote(path) for path in (result["workspace"], result["runs"][0]["model"], result["job"])
    )
    return run(result) + (
        "\n'words %' is the share of ambiguous nouns that are right; text alone can get 50.\n\nNext:\n"
        "  open the report in a browser\n"
        f"  mmtlab ui --workspace {workspace}\n"
        f"  echo 'There is a big red bat on the left.' | mmtlab translate {model}\n"
        f"  mmtlab run {job} 'controls=[text_only,permuted]' --workspace {workspace}\n"
    )


def check(result: Result) -> str:
    rows = [
        {"split": split, "rows": count}
        | {f"left out: {reason}": n for reason, n in result["left_out"].get(split, {}).items()}
        | {f"{what} also in train": n for what, n in result["overlap_with_train"].get(split, {}).items()}
        for split, count in result["rows"].items()
    ]
    disk = ", ".join(f"{what} {size / 1e9:.2f} GB" for what, size in result["disk_bytes"].items())
    remarks = [
        f"Resources: {result['resources']['cpus']} core(s), {result['resources']['gpus']} GPU(s).",
        f"Images to draw: {result['images_to_draw']:,}. Images to encode: {result['images_to_encode']:,}.",
        f"Disk needed, roughly: {disk}.",
        *(f"{entry['method']}, seed {entry['seed']}: {entry['state']}" for entry in result["runs"]),
        *(f"Warning: {warning}" for warning in result["warnings"]),
    ]
    if preview := result.get("preview"):
        remarks += [f"Preview: {preview['page']}", preview["summary"]]
    return _table("Data", rows, remarks)


def sweep(result: Result) -> str:
    rows = [
        {
            "trial": t["number"],
            "state": t["state"],
            f"valid {result['metric']}": "" if t["score"] is None else f"{t['score']:.3f}",
        }
        | {key: str(value) for key, value in t["params"].items()}
        for t in result["trials"]
    ]
    best = result["best"]
    scores = ", ".join(f"{split} {values['bleu']:.2f}" for split, values in best["scores"].items())
    return _table(
        "Trials, best first",
        rows,
        [f"The winner's BLEU: {scores}", f"Its job file: {best['job']}", f"Plots: {result['dir']}"],
    )
