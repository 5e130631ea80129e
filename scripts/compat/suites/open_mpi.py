"""Our collectives on Open MPI, by each way that it has to verbs, and with no other way open."""

from typing import Iterator

from ..case import Case, Program, Source
from ..install import NEWER_STACKS
from . import libfabric, ucx

DEBIAN = Source(debian=("openmpi-bin", "libopenmpi-dev"), mpi_program="collectives")
NEWER = Source(conda=NEWER_STACKS, mpi_program="collectives")
PROFILES = ("roce", "ib", "mlx5-roce", "mlx5-ib", "rxe")
RANKS = 4
ROUNDS = 3
WORDS = (1, 1000, 131072)
# Each rank sends a block to each other in an all-to-all. No allreduce needs fewer than two blocks
# for each rank but one.
MOVES = ROUNDS * 8 * sum(WORDS) * (RANKS * (RANKS - 1) + 2 * (RANKS - 1))
ERRORS = (r"UCX +(FATAL|ERROR|WARN).*", r"(?i)\berror\b.*", "wrong word.*")

# Open MPI leaves UCX alone unless it has mlx5's own transports, or is told otherwise.
UCX = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
PROVIDER = "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include"
WAYS = {
    "UCX's RC": f"{UCX} -x UCX_TLS=rc_verbs,ud_verbs:aux,self",
    "UCX's UD": f"{UCX} -x UCX_TLS=ud_verbs,self",
    "libfabric": f"{PROVIDER} 'verbs;ofi_rxm'",
}
# On RoCE it would connect through rdma_cm, which Debian's build leaves out.
OPENIB = (
    "--mca pml ob1 --mca btl openib,self --mca btl_openib_allow_ib 1"
    " --mca btl_openib_warn_no_device_params_found 0"
)


def cases() -> Iterator[Case]:
    for profile in PROFILES:
        for source in (DEBIAN, NEWER):
            for way, flags in WAYS.items():
                yield _case(source, profile, way, flags)
        if profile.endswith("ib"):
            yield _case(DEBIAN, profile, "openib", OPENIB)
    for source in (DEBIAN, NEWER):
        yield _case(source, "efa", "libfabric", f"{PROVIDER} efa")


def _case(source: Source, profile: str, way: str, flags: str) -> Case:
    launcher = "mpirun.openmpi" if source is DEBIAN else "mpirun"
    sizes = " ".join(map(str, WORDS))
    command = f"{launcher} -n {RANKS} --oversubscribe {flags} {{mpi_program}} {sizes}"
    if PROVIDER in flags:
        command = f"{libfabric.VARIABLES.get(profile, '')} {command}"
    elif UCX in flags:
        command = f"{ucx.variables_for(source, profile)} {command}"
    done = f"of {RANKS} checked {ROUNDS} rounds of {len(WORDS)} sizes$"
    client = Program(command, tuple(f"^rank {rank} {done}" for rank in range(RANKS)), ERRORS)
    quick = source is DEBIAN and profile in ("roce", "ib")
    name = f"Open MPI's collectives, over {way}"
    return Case(name, source, client, profile=profile, quick=quick, moves=MOVES)
