//! C programs that register memory, and then take it away.

#[path = "../support/mod.rs"]
mod support;

use support::{compile, compile_with, run};

macro_rules! cases {
    ($program:ident: $($case:ident),*) => {
        mod $program {$(
            #[test]
            fn $case() {
                let program = super::compile(concat!("memory/", stringify!($program), ".c"));
                super::run(&[], program, &[stringify!($case)]).succeeds();
            }
        )*}
    };
}

cases!(registering: bad_pages, unlimited);
cases!(paging: invalidated, read_only, prefetched_without_faults);
cases!(
    pinning: unmapped, mapped_over, discarded, moved, protected, segments, freed, reallocated,
    trimmed, unmapped_past_the_hooks, forked, among_threads_and_signals
);
cases!(
    signals: unseen, behind_a_later_handler, after_a_vfork, blocked_later, blocked_from_birth,
    own_fault, sent, fatal
);

#[test]
fn the_limit_on_locked_memory_holds_on_request() {
    run(&["--memlock"], compile("memory/registering.c"), &["limited"]).succeeds();
}

#[test]
fn pins_hold_under_address_sanitizer() {
    let program = compile_with("memory/pinning.c", &["-libverbs", "-fsanitize=address"]);
    for case in ["unmapped", "mapped_over", "discarded", "among_threads_and_signals"] {
        run(&[], &program, &[case]).succeeds();
    }
}

#[test]
fn the_hooks_pass_calls_on_and_work_before_constructors() {
    let neighbour = compile_with("memory/neighbour.c", &["-shared", "-fPIC", "-ldl"]);
    let program = compile_with("memory/bystander.c", &[neighbour.to_str().unwrap(), "-ldl"]);
    run(&[], program, &[]).succeeds();
}

#[test]
fn a_library_that_overwrites_munmap_sees_every_call_and_so_do_the_hooks() {
    run(&[], compile_with("memory/patching.c", &["-libverbs", "-ldl"]), &[]).succeeds();
}

#[test]
fn pins_hold_behind_a_definition_that_passes_calls_on() {
    let program = compile_with("memory/pinning.c", &["memory/forerunner.c", "-libverbs", "-ldl"]);
    run(&[], program, &["unmapped"]).succeeds();
}
