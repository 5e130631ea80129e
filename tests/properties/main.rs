//! What each transport promises under any schedule of faults, and what the strategies promise.
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` widen the search.

mod case;
#[path = "../state_machine/config.rs"]
mod config;
mod link;
mod memory;
mod promises;
mod short_cuts;
mod strategies;
mod traffic;

use proptest::collection::vec;
use proptest::prelude::*;
use verbsim::sim::Fault;
use verbsim::strategies::{connection, faults, survivable_faults};
use verbsim::{QpAttr, QpType};

use case::{Case, HOSTS, MAX_REQUESTS};

/// A case takes a few milliseconds in a debug build, so there are fewer than proptest's usual 256.
fn config() -> ProptestConfig {
    let config = config::config();
    let is_widened = std::env::var_os("PROPTEST_CASES").is_some();
    ProptestConfig { cases: if is_widened { config.cases } else { 80 }, ..config }
}

fn case(
    transport: QpType,
    tuning: impl Strategy<Value = QpAttr>,
    faults: impl Strategy<Value = Vec<Fault>>,
) -> impl Strategy<Value = Case> {
    (faults, vec(case::request(transport), 1..=MAX_REQUESTS), tuning, case::setting()).prop_map(
        move |(faults, requests, tuning, setting)| Case {
            transport,
            setting,
            tuning,
            faults,
            requests,
        },
    )
}

fn lawful(mut case: Case) -> Case {
    case.requests.iter_mut().for_each(|request| request.trespass = None);
    case
}

macro_rules! for_each_transport {
    ($($name:ident: $index:literal, $survived:expr;)*) => {$(
        mod $name {
            use super::*;

            const TRANSPORT: QpType = link::TRANSPORTS[$index];

            proptest! {
                #![proptest_config(config())]

                #[test]
                fn keeps_its_promises(case in case(TRANSPORT, connection(), faults(&HOSTS))) {
                    promises::check(&case, &traffic::run(&case)?);
                }

                /// A transport that did nothing would keep every promise.
                #[test]
                fn gets_through(
                    case in case(TRANSPORT, Just(QpAttr::new()), $survived).prop_map(lawful)
                ) {
                    let record = traffic::run(&case)?;
                    promises::check(&case, &record);
                    prop_assert!(promises::all_succeeded(&case, &record), "{:#?}", record.sent);
                    let is_awaited = |it: &case::Request| {
                        !it.is_early && traffic::takes_a_receive(it.shape.opcode)
                    };
                    prop_assert!(!case.requests.iter().any(is_awaited) || !record.received.is_empty());
                }
            }
        }
    )*};
}

for_each_transport! {
    rc: 0, survivable_faults();
    xrc: 1, survivable_faults();
    dc: 2, survivable_faults();
    srd: 3, Just(Vec::new());
    uc: 4, Just(Vec::new());
    ud: 5, Just(Vec::new());
}
