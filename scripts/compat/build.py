"""Builds our own programs, in `programs/`, on the stacks under test."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from . import install
from .case import Skipped, Source

PROGRAMS = Path(__file__).parent / "programs"
BUILT = install.CACHE / "programs"


def _run(command: list[str], **variables: str) -> None:
    environment = {**os.environ, **variables}
    limits = {"timeout": install.SECONDS, "umask": 0o022}
    subprocess.run(command, check=True, env=environment, stdout=2, **limits)


@functools.cache
def mpi_program(source: Source) -> Path:
    """The source's C program, compiled by its MPI."""
    compiler = install.find(source, "mpicc" if source.conda else "mpicc.openmpi")
    program = BUILT / "-".join((source.mpi_program, *(source.conda or "debian").split()))
    _run(["mkdir", "-p", str(BUILT)])
    text = PROGRAMS / f"{source.mpi_program}.c"
    # conda-forge's wrappers would look for conda-forge's compiler.
    _run([compiler, "-O1", "-Wall", str(text), "-o", str(program)], OMPI_CC="cc")
    return program


@functools.cache
def cargo_test(source: Source) -> list[str]:
    """Builds the tests of the source's package, and gives the command that runs them offline."""
    install.require(source)
    if not (cargo := shutil.which("cargo")):
        raise Skipped("cargo is not installed")
    manifest = PROGRAMS / source.crate / "Cargo.toml"
    command = [cargo, "test", "--locked", f"--manifest-path={manifest}", f"--target-dir={BUILT}"]
    _run([*command, "--quiet", "--no-run"])
    return [*command, "--offline"]
