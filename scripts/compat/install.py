"""Installs the programs, and finds them."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from .case import Skipped, Source

IS_ROOT = os.geteuid() == 0
# Root's home is closed to the user that the cases run as.
CACHE = Path("/var/cache" if IS_ROOT else os.path.expanduser("~/.cache")) / "verbsim-compatibility"
RDMA_CORE = Source(conda="rdma-core=65")
NEWER_STACKS = "libfabric=2.6 ucx=1.22 openmpi=5.0"
SECONDS = 900


def _is_installed(package: str) -> bool:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", package]
    return subprocess.run(query, capture_output=True, text=True).stdout == "installed"


def debian(packages: set[str]) -> None:
    """Installs the packages that are missing, if this user can."""
    if not (IS_ROOT and shutil.which("apt-get")):
        return
    if missing := sorted(package for package in packages if not _is_installed(package)):
        environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        for arguments in (["update"], ["install", "-y", "--no-install-recommends", *missing]):
            command = ["apt-get", "-q", *arguments]
            subprocess.run(command, check=True, env=environment, stdout=2, timeout=SECONDS)


@functools.cache
def conda(package: str) -> Path:
    """The prefix that has a package of conda-forge's, or several with spaces between them."""
    if package == RDMA_CORE.conda and os.environ.get("RDMA_CORE_PREFIX"):
        return Path(os.environ["RDMA_CORE_PREFIX"]).absolute()
    prefix = CACHE / package.replace("=", "-").replace(" ", "-")
    if not (prefix / "installed").exists():
        if not shutil.which("micromamba"):
            raise Skipped("micromamba is not installed")
        shutil.rmtree(prefix, ignore_errors=True)
        command = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge"]
        command += package.split()
        subprocess.run(command, check=True, stdout=2, timeout=SECONDS, umask=0o022)
        (prefix / "installed").touch()
    return prefix


@functools.cache
def chroot(source: Source) -> Path:
    """The root of a small system of the source's Debian release, with its packages."""
    if not IS_ROOT:
        raise Skipped("only root can use a chroot")
    root = CACHE / "-".join((source.release, *source.debian))
    if not (root / "installed").exists():
        debian({"mmdebstrap"})
        if not shutil.which("mmdebstrap"):
            raise Skipped("mmdebstrap is not installed")
        shutil.rmtree(root, ignore_errors=True)
        CACHE.mkdir(exist_ok=True)
        # Its mounts end with the namespace, so that an interrupted install is safe to remove.
        command = ["unshare", "--mount", "mmdebstrap", "--variant=essential"]
        command += [f"--include={','.join(source.debian)}", source.release, root]
        subprocess.run(command, check=True, stdout=2, timeout=SECONDS, umask=0o022)
        (root / "installed").touch()
    return root


def require(source: Source) -> None:
    """Skips the case unless the source's Debian packages are there."""
    needed = [package for package in source.debian if shutil.which("dpkg-query")]
    if missing := [package for package in needed if not _is_installed(package)]:
        raise Skipped(f"{missing[0]} is not installed, and only root can install it")


def find(source: Source, program: str) -> str:
    """The path of one of a source's programs."""
    if source.release:
        return f"/usr/bin/{program}"
    require(source)
    directories = [str(conda(source.conda) / "bin")] if source.conda else []
    directories += ["/usr/bin", "/usr/sbin", "/bin"] if source.debian else []
    if path := shutil.which(program, path=":".join(directories)):
        return path
    raise Skipped(f"{source.conda or 'this machine'} has no {program}")
