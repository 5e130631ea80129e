//! libibverbs, libmlx5 and libefa as C programs see them. The rules of the verbs themselves are
//! the conformance suite's, which also runs over these libraries.

#[macro_use]
mod support;

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use support::{ALL_PROFILES as ALL, run_case as run};

cases! { events:
    a_channel_is_readable_exactly_while_an_event_waits,
    a_nonblocking_channel_works_with_epoll,
    a_destroy_takes_unread_events_with_it,
    destroying_a_cq_waits_for_every_acknowledgement,
    destroying_a_qp_waits_for_its_event,
    each_blocked_thread_gets_one_event,
    a_blocked_thread_can_be_cancelled,
    only_a_wait_acts_on_a_cancellation,
    a_signal_ends_a_wait_unless_it_restarts,
}

cases! { objects:
    devices_keep_their_addresses_and_have_their_names on ALL,
    the_queries_of_a_port_agree on ALL,
    nothing_is_written_past_a_struct,
    public_fields_follow_their_objects on ["mlx5-roce"],
    a_wrong_handle_or_context_is_refused,
    a_parent_domain_is_busy_with_its_cq,
    what_is_not_modelled_is_refused,
    closing_gives_everything_back on ["efa"],
    a_child_leaves_its_parents_objects_alone,
    a_child_makes_its_own_objects_on_an_inherited_context,
    a_sysfs_file_is_read_without_its_newline,
}

cases! { posting:
    inline_pieces_are_gathered_at_the_post,
    a_list_stops_at_its_bad_request_without_following_it,
    long_and_circular_lists_end_at_a_full_queue,
    a_batch_with_a_mistake_posts_nothing,
    threads_take_turns_with_batches,
    a_failure_has_only_four_meaningful_fields,
    timestamps_are_on_the_devices_clock_and_the_walls,
    a_region_is_named_by_its_address_or_its_iova,
    a_window_is_unbound_without_a_region,
    a_datagram_can_be_answered_from_its_completion on ["roce", "ib", "rxe"],
    a_gid_resolves_to_its_ports_mac,
    a_rule_is_read_from_packed_specs,
}

cases! { allocation:
    posting_and_polling_do_not_allocate,
}

cases! { vendors:
    other_vendors_devices_are_refused on ["rxe"],
    mlx5_answers_only_what_it_is_asked_and_has,
    mlx5s_clock_info_agrees_with_a_completion on ["mlx5-roce"],
    mlx5_refuses_its_own_operations,
    mlx5s_queues_need_huge_pages_only_when_told_to,
    a_reserved_number_is_kept_from_qps,
    plain_verbs_work_after_direct_access_is_refused on ALL[..4],
    a_dmabuf_probe_gets_as_far_as_the_descriptor on ALL[..5],
    a_dmabuf_probe_finds_no_support on ["rxe"],
    efa_goes_by_the_stated_sizes on ["efa"],
    efas_failures_have_their_opcode_and_its_own_status on ["efa"],
    a_plain_srd_qp_sends on ["efa"],
}

#[test]
fn reading_a_field_that_was_not_asked_for_says_why_it_crashes() {
    let program = support::compile("verbs/posting.c");
    let crashed = run(&program, "roce", "read_a_field_that_was_not_asked_for");
    assert_eq!(crashed.complains("IBV_WC_EX_WITH_QP_NUM").status.signal(), Some(6));
}

#[test]
#[ignore = "needs rdma-core 65 in RDMA_CORE_PREFIX"]
fn a_program_of_the_newest_version_runs() {
    let program = support::compile_for_newest("verbs/newest.c");
    run(&program, "roce", "the_newest_calls_work_or_are_refused").succeeds();
    run(&program, "efa", "efa_answers_its_newest_queries").succeeds();
    let program = support::compile_for_newest("verbs/objects.c");
    run(&program, "roce", "nothing_is_written_past_a_struct").succeeds();
    run(&program, "mlx5-roce", "public_fields_follow_their_objects").succeeds();
}

#[test]
#[ignore = "needs rdma-core 65 in RDMA_CORE_PREFIX"]
fn flushes_and_atomic_writes_of_the_newest_version_run() {
    let program = support::compile_for_newest("verbs/placement.c");
    for profile in ["roce", "ib", "rxe"] {
        run(&program, profile, "a_flush_needs_the_regions_right").succeeds();
        run(&program, profile, "an_atomic_write_lands_in_a_dropped_page").succeeds();
    }
    run(&program, "roce", "extended_registration_can_be_implicit").succeeds();
    run(&program, "mlx5-roce", "mlx5_has_neither").succeeds();
}

#[test]
#[ignore = "needs rdma-core 65 in RDMA_CORE_PREFIX"]
fn dc_of_the_newest_version_runs() {
    let program = support::compile_for_newest("verbs/dc.c");
    for profile in ["roce", "mlx5-ib"] {
        run(&program, profile, "atomics_reach_paged_memory").succeeds();
        run(&program, profile, "a_failed_stream_can_be_reset").succeeds();
        run(&program, profile, "enough_failed_streams_fail_the_qp").succeeds();
    }
    run(&program, "roce", "a_mapped_address_handle_still_sends").succeeds();
}

#[test]
#[ignore = "needs rdma-core 65 in RDMA_CORE_PREFIX"]
fn the_helpers_give_what_rdma_cores_do() {
    let program = support::compile_for_newest("verbs/helpers.c");
    let real =
        support::finish(&mut Command::new(&program)).succeeds().prints("remote access error");
    assert_eq!(support::run(&[], &program, &[]).succeeds().stdout, real.stdout);
}
