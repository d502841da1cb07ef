"""Commands about the machine and the workspace."""

from typing import Annotated

import typer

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
