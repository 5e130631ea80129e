"""UCX's verbs transports, through its protocols (UCP) and by themselves (UCT)."""

from typing import Iterator

from ..case import Case, Program, Source
from ..install import NEWER_STACKS

DEBIAN = Source(debian=("ucx-utils",))
NEWER = Source(conda=NEWER_STACKS)
PROFILES = ("roce", "ib", "mlx5-roce", "mlx5-ib", "rxe")
ITERATIONS = 100
ERRORS = (r"UCX +(FATAL|ERROR|WARN(?! +CPU affinity)).*",)
# On a NIC too, RC needs UD to connect.
TRANSPORTS = {"rc_verbs": "rc_verbs,ud_verbs:aux", "ud_verbs": "ud_verbs"}
# Tests and their sizes, which reach the inline, copying and zero-copy protocols.
UCP_TESTS = (
    ("tag_lat", 8),
    ("tag_bw", 4096),
    ("tag_bw", 262144),
    ("ucp_put_lat", 8),
    ("ucp_put_bw", 65536),
    ("ucp_get", 65536),
    ("ucp_fadd", 8),
)
UCT_TESTS = (
    ("am_lat -x rc_verbs", 8),
    ("am_bw -x rc_verbs -D bcopy", 4096),
    ("put_lat -x rc_verbs", 8),
    ("put_bw -x rc_verbs -D zcopy", 65536),
    ("get -x rc_verbs -D zcopy", 65536),
    ("cswap -x rc_verbs", 8),
    ("am_lat -x ud_verbs", 8),
    ("am_bw -x ud_verbs -D bcopy", 512),
)


def cases() -> Iterator[Case]:
    for source in (DEBIAN, NEWER):
        for profile in PROFILES:
            yield from _fallbacks(source, profile)
        # It arms a CQ and sleeps with no further poll, which is safe only on a ConnectX.
        for profile in ("mlx5-roce", "mlx5-ib"):
            for transport, selection in TRANSPORTS.items():
                name = f"ucx_perftest -t tag_lat -E sleep, over {transport}"
                variables, test = f"UCX_TLS={selection}", "tag_lat -E sleep"
                yield _perftest(name, source, profile, variables, test, 8, quick=False)
        for profile in ("roce", "ib", "rxe"):
            quick = source is DEBIAN and profile == "roce"
            for transport, selection in TRANSPORTS.items():
                for test, size in UCP_TESTS:
                    name = f"ucx_perftest -t {test} -s {size}, over {transport}"
                    variables = f"UCX_TLS={selection}"
                    yield _perftest(name, source, profile, variables, test, size, quick)
            for test, size in UCT_TESTS:
                name = f"ucx_perftest -t {test} -s {size}"
                yield _perftest(name, source, profile, "", f"{test} -d sim0:1", size, quick=False)


def variables_for(source: Source, profile: str) -> str:
    """What UCX needs on a real device of this kind too."""
    if profile == "rxe" and not source.conda:
        # It takes a datagram for IPv6 unless a ConnectX says otherwise, and then drops it.
        return "UCX_UD_VERBS_ETH_DGID_CHECK=n"
    return ""


def _fallbacks(source: Source, profile: str) -> Iterator[Case]:
    """Left to itself, UCX tries DEVX and mlx5's own queues before plain verbs."""
    found = [rf"Transport: {transport}\n# +Device: sim0:1$" for transport in TRANSPORTS]
    if source is NEWER:
        # It registers descriptor -1, and takes EBADF for support.
        dmabuf = "" if profile == "rxe" else "dmabuf, "
        found.append(rf"Memory domain: sim0\n(#  .*\n)*?# +register: unlimited, {dmabuf}cost")
    never = (*ERRORS, r"Transport: \w+_mlx5", "failed to")
    quick = source is DEBIAN
    listing = Program("ucx_info -d", tuple(found), never)
    yield Case("ucx_info -d", source, listing, profile=profile, quick=quick)
    # Between two processes of one machine it would choose shared memory, or TCP.
    name = "ucx_perftest -t tag_bw, with no UCX_TLS"
    devices = "UCX_SHM_DEVICES= UCX_NET_DEVICES=sim0:1"
    yield _perftest(name, source, profile, devices, "tag_bw", 65536, quick)


def _perftest(
    name: str, source: Source, profile: str, variables: str, test: str, size: int, quick: bool
) -> Case:
    command = f"ucx_perftest -t {test} -s {size} -n {ITERATIONS} -w 10 -p {{port}}"
    command = f"{variables_for(source, profile)} {variables} {command}"
    if source is NEWER and test.startswith("ucp_"):
        # Its strong fence reads with a key that only DEVX can make, even where it has none.
        command = f"UCX_FENCE_MODE=weak {command}"
    result = rf"^Final: +{ITERATIONS} +\d+\.\d+ "
    server = Program(command, (), ERRORS)
    client = Program(f"{command} 127.0.0.1", (result,), ERRORS)
    return Case(name, source, client, server, profile=profile, quick=quick, moves=ITERATIONS * size)
