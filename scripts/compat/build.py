"""Builds verbsim, and our own programs, in `programs/`, on the stacks under test."""

import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

from . import install
from .case import Skipped, Source

PROGRAMS = Path(__file__).parent / "programs"
REPOSITORY = Path(__file__).resolve().parents[2]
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


def prepare(sources: set[Source]) -> None:
    """Everything is fetched now, since the cases' namespaces have no route out."""
    local = (package for source in sources if not source.release for package in source.debian)
    install.debian({"iproute2", *local})
    for source in sources:
        try:
            if source.conda:
                install.conda(source.conda)
            if source.release:
                install.chroot(source)
            if source.mpi_program:
                mpi_program(source)
            if source.crate:
                cargo_test(source)
        except Skipped:
            pass  # Each of its cases says so.


def executables(*arguments: str) -> dict[str, Path]:
    """Runs cargo in this repository, and gives the programs that it has built, by name."""
    if not (cargo := shutil.which("cargo")):
        raise Skipped("cargo is not installed")
    command = [cargo, *arguments, "--message-format=json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(command, cwd=REPOSITORY).splitlines())
    return {it["target"]["name"]: Path(it["executable"]) for it in messages if it.get("executable")}


def verbsim() -> Path:
    return executables("build", "--release", "-p", "verbsim-cli")["verbsim"]
