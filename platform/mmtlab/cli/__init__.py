"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import json
import signal
import sys

import typer

from mmtlab.cli import evaluate, experiments, models, results, workspace
from mmtlab.errors import InputError, RunError, redact

app = typer.Typer(
    help="Multimodal machine translation experiments, with an honest answer to 'does the image help?'",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they print local variables, which may hold a password
    rich_markup_mode=None,
)
for command in (
    experiments.demo,
    experiments.check,
    experiments.run,
    experiments.sweep,
    models.translate,
    evaluate.evaluate,
    results.score,
    results.compare,
    workspace.list_,
    workspace.clean,
    workspace.ui,
    experiments.fetch,
    models.register,
    results.setup_comet,
):
    app.command(command.__name__.strip("_").replace("_", "-"))(command)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        app(prog_name="mmtlab")
    except (InputError, RunError, OSError) as error:
        print(f"Error: {redact(error)}", file=sys.stderr)
        if "--json" in sys.argv:
            typer.echo(json.dumps({"error": redact(error)}, ensure_ascii=False))
        sys.exit(2 if isinstance(error, InputError) else 1)
