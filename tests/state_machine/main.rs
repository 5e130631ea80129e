//! Random sequences of modify, post, poll and destroy on two QPs.
//!
//! Each sequence runs twice. In lockstep, the fabric comes to rest after each step, and the oracle
//! predicts every errno, state and completion. Racing, nothing waits, and the ledger checks what
//! must hold under any timing. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` widen the search.

mod ledger;
mod oracle;
mod rig;
mod steps;
mod work_queues;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use verbsim::Status;

use ledger::Ledger;
use oracle::Oracle;
use rig::Rig;
use steps::Scenario;

fn config() -> Config {
    let config = Config::default();
    let rng_seed =
        if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    Config { rng_seed, failure_persistence: None, ..config }
}

/// Returns the statuses that came up.
fn run_in_lockstep(scenario: &Scenario) -> Vec<Status> {
    let (mut rig, mut oracle, mut seen) =
        (Rig::new(scenario), Oracle::new(scenario.transport), Vec::new());
    for (id, step) in scenario.all_steps() {
        let wiring = oracle.wiring(step.side);
        let outcome = rig.apply(id, &step, wiring);
        assert_eq!(outcome, oracle.apply(id, &step), "step {id}: {step:?}");
        rig.rest();
        assert_eq!(rig.states(), oracle.states(), "after step {id}: {step:?}");
        seen.extend(outcome.into_iter().flatten().map(|(_, status)| status));
    }
    seen
}

fn run_racing(scenario: &Scenario) {
    let (mut rig, mut ledgers) = (Rig::new(scenario), [Ledger::default(), Ledger::default()]);
    // Wrong PSNs and stale peers are welcome here: they only change the statuses.
    let wiring = oracle::Wiring { aims_at_peer: true, sq_psn: 0, rq_psn: 0 };
    for (id, step) in scenario.all_steps() {
        let outcome = rig.apply(id, &step, wiring);
        ledgers[step.side].record(id, step.action, &outcome);
        if id >= scenario.steps.len() as u64 {
            rig.rest();
        }
    }
    ledgers.iter().for_each(Ledger::assert_settled);
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_model_agrees_with_the_oracle(scenario in steps::scenario()) {
        run_in_lockstep(&scenario);
    }

    #[test]
    fn each_signalled_request_completes_once_and_in_order(scenario in steps::scenario()) {
        run_racing(&scenario);
    }
}

/// A search that never reached an error would agree with any oracle.
#[test]
fn the_search_reaches_every_status_that_the_oracle_knows() {
    use proptest::strategy::ValueTree;
    let mut runner = proptest::test_runner::TestRunner::deterministic();
    let scenarios = (0..256).map(|_| steps::scenario().new_tree(&mut runner).unwrap().current());
    let seen: std::collections::BTreeSet<Status> =
        scenarios.flat_map(|scenario| run_in_lockstep(&scenario)).collect();
    let expected = [
        Status::SUCCESS,
        Status::LOC_QP_OP_ERR,
        Status::LOC_PROT_ERR,
        Status::WR_FLUSH_ERR,
        Status::REM_ACCESS_ERR,
        Status::RETRY_EXC_ERR,
        Status::RNR_RETRY_EXC_ERR,
    ];
    assert_eq!(seen, expected.into());
}
