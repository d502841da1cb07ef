"""Assembles the commands, and turns expected failures into messages."""

import sys

import typer

from radioloom.errors import RadioloomError
from radioloom.pipeline.cli import beams, learning, orbits, scenes, workspace

app = typer.Typer(
    help="Radio datasets from maps and orbits, and the models that learn from them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (scenes, beams, orbits, learning, workspace):
    app.add_typer(module.commands)


def main() -> None:
    try:
        app()
    except RadioloomError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}." if error.filename else f"error: {error}")
