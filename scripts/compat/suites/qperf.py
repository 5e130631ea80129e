"""qperf's RDMA tests."""

from ..case import Case, Program, Source

SOURCE = Source(debian=("qperf",))
TESTS = """
    rc_bw rc_bi_bw rc_lat rc_rdma_read_bw rc_rdma_read_lat rc_rdma_write_bw rc_rdma_write_lat
    rc_rdma_write_poll_lat rc_compare_swap_mr rc_fetch_add_mr ver_rc_compare_swap ver_rc_fetch_add
    ud_bw ud_bi_bw ud_lat uc_bw uc_lat
""".split()
QUICK = {"rc_bw", "ud_lat", "ver_rc_fetch_add"}


def cases():
    # By itself qperf addresses by LID, as on InfiniBand. RoCE takes rdma_cm, with RC alone.
    for test in TESTS:
        yield _case(test, "", "ib")
    for test in ("rc_bw", "rc_lat", "rc_rdma_read_bw", "rc_rdma_write_lat"):
        yield _case(test, "-cm1", "roce")


def _case(test, flags, profile):
    figure = r"^ +(\w*bw|latency|msg_rate) += +[1-9][\d.,]* "
    client = Program(
        f"qperf -lp {{port}} 127.0.0.1 -t 1 {flags} {test} quit",
        (rf"^{test}:$", figure),
        never=("fail", "mismatch", "error"),
    )
    server = Program("qperf -lp {port}", (), never=(r"\S.*",))
    name = f"qperf {flags} {test}".replace("  ", " ")
    return Case(name, SOURCE, client, server, profile=profile, quick=test in QUICK and not flags)
