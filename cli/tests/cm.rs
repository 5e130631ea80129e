//! librdmacm, from C programs in `cm/`.

mod support;

/// Each case is a test, which runs on RoCE and on InfiniBand.
macro_rules! cases {
    ($($source:ident { $($case:ident,)* })*) => {$(
        mod $source {
            const SOURCE: &str = concat!("cm/", stringify!($source), ".c");

            $(
                #[test]
                fn $case() {
                    crate::passes(&crate::support::compile(SOURCE), stringify!($case));
                }
            )*

            #[test]
            #[ignore = "needs rdma-core 65 in RDMA_CORE_PREFIX"]
            fn all_pass_when_built_against_the_newest_headers() {
                $(crate::passes(&crate::support::compile_for_newest(SOURCE), stringify!($case));)*
            }
        }
    )*};
}

fn passes(program: &std::path::Path, case: &str) {
    for profile in ["roce", "ib"] {
        support::run(&["--profile", profile], program, &[case]).succeeds();
    }
}

cases! {
    channels {
        readable_exactly_while_an_event_is_unread,
        nonblocking_with_epoll,
        waits_can_be_cancelled,
        signals_interrupt_unless_they_restart,
        each_waiting_thread_gets_an_event,
        destroy_and_migrate_wait_for_acknowledgements,
        a_request_is_its_listeners_event,
        a_channel_takes_its_ids_along,
    }
    connections {
        ids_show_their_device_and_path,
        events_carry_the_peers_parameters,
        a_rejection_fails_the_qp,
        qps_and_srqs_get_queues_and_give_them_back,
        a_program_drives_its_own_qps,
        an_id_drives_the_qp_that_its_field_names,
        a_lookup_finds_a_ud_qp,
        only_full_members_are_attached,
    }
    endpoints {
        endpoints_connect_across_a_fork,
        a_child_cannot_touch_its_parents_ids,
        a_killed_peer_disconnects,
        a_synchronous_id_turns_events_into_errors,
        getaddrinfo_follows_its_hints,
        the_library_raises_events_of_its_own,
        options_reach_the_manager,
        bad_and_unmodelled_calls_are_refused,
    }
}

#[test]
fn a_loopback_bind_has_a_device_unless_that_is_a_choice() {
    let program = support::compile("cm/endpoints.c");
    for devices in ["1", "2"] {
        let case = "a_loopback_bind_has_a_device_unless_that_is_a_choice";
        support::run(&["--devices", devices], &program, &[case]).succeeds();
    }
}
