"""The tests of rdma-core's suite that may skip on every profile, and why."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Allowance:
    # Shell patterns for `module.Class.test`.
    tests: tuple[str, ...]
    reason: str
    # The first of the versions that we run to have these tests.
    since: int = 44
    # For what some machines have, and then pass: a regex for the skip's message on the others.
    machine_lacks: str = ""


def _mlx5(feature: str, *tests: str, since: int = 44) -> Allowance:
    reason = f"mlx5 features other than DC are not modelled: {feature}"
    return Allowance(tuple(f"test_mlx5_{test}" for test in tests), reason, since)


HUGE_PAGES = Allowance(
    ("test_odp.*_huge_*", "test_parent_domain.*.test_huge_page_traffic"),
    "huge pages: the machine has none reserved",
    machine_lacks="[Hh]uge pages",
)

ALLOWED = (
    HUGE_PAGES,
    Allowance(
        ("test_mr.DmaBufMRTest.*", "test_mr.DmaBufTestCase.*"),
        "DRM memory: the machine has no render node to allocate it from",
        machine_lacks="/dev/dri/",
    ),
    Allowance(("test_cuda_dmabuf.*", "test_mlx5_cuda_umem.*"), "GPU memory is not modelled"),
    Allowance(("test_mlx5_dmabuf.*",), "GPU memory is not modelled", since=56),
    Allowance(("test_tag_matching.*",), "tag matching is not modelled"),
    Allowance(("test_shared_pd.*", "test_device.SharedDMTest.*"), "device import is not modelled"),
    Allowance(
        ("test_mlx5_dr.*.test_dest_ib_port", "test_mlx5_dr.*.test_dest_vport"),
        "the eswitch is not modelled",
    ),
    _mlx5("compressed CQs", "cq.*.test_dv_cq_compression_flags"),
    _mlx5("padded CQs", "cq.*.test_dv_cq_padding*"),
    _mlx5("encryption", "crypto.*"),
    _mlx5("DEVX", "devx.*", "uar.*", "var.*", "pp.*"),
    _mlx5("operations on device memory", "dm_ops.*"),
    _mlx5("its own send operations", "dma_memcpy.*", "raw_wqe.*"),
    _mlx5("its own steering", "dr.*", "flow.*"),
    _mlx5("bonding", "lag_affinity.*"),
    _mlx5("memory keys and signatures", "mkey.*"),
    _mlx5("receives out of order", "ooo_qp.*", since=56),
    _mlx5("its query of virtual ports", "query_port.*"),
    _mlx5("scheduling trees", "sched.*"),
    _mlx5("choosing a QP's UDP port", "udp_sport.*"),
    _mlx5("VFIO", "vfio.*"),
)
