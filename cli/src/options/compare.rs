//! The options of `verbsim compare`.

use std::ops::RangeInclusive;

use lexopt::prelude::*;
use lexopt::{Error, Parser};

use super::{Request, fill, help, parse_common, set_once, usage, value};

pub(super) const DEFAULT_PROGRAMS: u64 = 500;

#[cfg_attr(not(feature = "hw"), expect(dead_code))]
pub struct Compare {
    pub device: Option<String>,
    pub port: Option<u8>,
    pub gid: Option<u8>,
    pub seed: u64,
    pub programs: u64,
    /// A recorded departure counts as a disagreement.
    pub is_strict: bool,
}

pub(super) fn parse(mut parser: Parser) -> Result<Request, Error> {
    let (mut device, mut port, mut gid, mut seed, mut programs) = (None, None, None, None, None);
    let mut is_strict = false;
    while let Some(argument) = parser.next()? {
        match argument {
            Long("dev") => set_once(&mut device, "dev", &mut parser)?,
            Long("port") => set_number(&mut port, "port", 1..=u8::MAX, &mut parser)?,
            Long("gid") => set_number(&mut gid, "gid", 0..=u8::MAX, &mut parser)?,
            Long("seed") => set_number(&mut seed, "seed", 0..=u64::MAX, &mut parser)?,
            Long("programs") => set_number(&mut programs, "programs", 1..=u64::MAX, &mut parser)?,
            Long("no-departures") => is_strict = true,
            other => return parse_common(other, help::compare),
        }
    }
    let (seed, programs) = (seed.unwrap_or(0), programs.unwrap_or(DEFAULT_PROGRAMS));
    Ok(Request::Compare(Compare { device, port, gid, seed, programs, is_strict }))
}

fn set_number<T: std::str::FromStr + PartialOrd + std::fmt::Display>(
    slot: &mut Option<T>,
    option: &str,
    range: RangeInclusive<T>,
    parser: &mut Parser,
) -> Result<(), Error> {
    let text = value(option, parser)?;
    let number = text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        let (least, most) = (range.start(), range.end());
        usage(format!("--{option} takes a number from {least} to {most}, not {text:?}"))
    })?;
    fill(slot, option, number)
}
