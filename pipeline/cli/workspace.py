"""Commands about the machine and the workspace."""

from pathlib import Path
from typing import Annotated

import typer

from radioloom.pipeline.cli.options import Assignments, Output, ParamsFile

commands = typer.Typer()


@commands.command(epilog="Example: radioloom doctor --install")
def doctor(
    install: Annotated[
        bool, typer.Option("--install", help="Install LLVM if Sionna needs it and that takes no password.")
    ] = False,
) -> None:
    """Check whether Sionna RT can run on this machine."""
    from radioloom.pipeline.llvm import install_llvm
    from radioloom.scenes.beams.sionna_probe import sionna_problem

    if install:
        install_llvm()
    problem = sionna_problem()
    print(f"{problem}\nEverything but Sionna still works." if problem else "Sionna RT runs on this machine.")


@commands.command(epilog="Example: radioloom picture lyon.zarr -o lyon.png")
def picture(store: Annotated[Path, typer.Argument(help="A store of either kind.")], output: Output) -> None:
    """Draw one sample of a store."""
    from radioloom.pipeline.pictures import draw_store

    draw_store(store, output)
    print(f"Wrote {output}.")


@commands.command(hidden=True)
def fingerprint(output: Output, params: ParamsFile = None, assignments: Assignments = None) -> None:
    """Check the parameters, and write the hashes that the stages of dvc.yaml depend on."""
    from radioloom.pipeline.fingerprint import write_fingerprints
    from radioloom.pipeline.params import load_params

    write_fingerprints(load_params(params, assignments or ()), output)
