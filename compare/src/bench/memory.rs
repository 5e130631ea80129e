//! A side's regions. Each step starts from the same contents, so an undefined byte spoils only one.

use std::ops::Range;
use std::sync::LazyLock;

use verbsim::{Access, Lkey, Pd, Region, RemoteAddr, Result, Sge};

use crate::fact::Fact;
use crate::features::Features;
use crate::program::{Area, Side, Span};

/// Turns a key into one that no neighbour has either.
pub const FORGERY: u32 = 0x5a5a_5a5a;

/// Each area has byte values of its own, so that a copy from one to another changes every byte.
pub fn first_contents(side: Side, area: Area) -> &'static [u8] {
    static CONTENTS: LazyLock<[[Vec<u8>; 6]; 2]> = LazyLock::new(|| {
        let mut random = fastrand::Rng::with_seed(0);
        Side::BOTH.map(|_| {
            Area::ALL.map(|area| {
                (0..area.len()).map(|_| (area as u8 + 1) << 5 | random.u8(..32)).collect()
            })
        })
    });
    &CONTENTS[side as usize][area as usize]
}

struct Registered {
    /// `None` once deregistered. Its keys are then stale.
    region: Option<Region>,
    lkey: Lkey,
    start: RemoteAddr,
    is_changed: bool,
}

impl Registered {
    fn new(pd: &Pd, contents: &[u8], rights: Access) -> Result<Self> {
        let region = pd.region_from(contents, rights)?;
        let (lkey, start) = (region.lkey(), region.remote());
        Ok(Self { region: Some(region), lkey, start, is_changed: false })
    }
}

pub struct Memory {
    side: Side,
    areas: Vec<Registered>,
    copy: Vec<u8>,
}

impl Memory {
    pub fn new(side: Side, pd: &Pd, features: &Features) -> Result<Self> {
        let other_pd = pd.context().alloc_pd()?;
        let register = |area: Area| {
            let pd = if area == Area::Foreign { &other_pd } else { pd };
            Registered::new(pd, first_contents(side, area), features.limit(area.rights()))
        };
        let areas = Area::ALL.into_iter().map(register).collect::<Result<_>>()?;
        Ok(Self { side, areas, copy: Vec::new() })
    }

    pub fn reregister(&mut self, pd: &Pd, rights: Option<Access>) -> Result<()> {
        let spare = &mut self.areas[Area::Spare as usize];
        spare.region = None;
        if let Some(rights) = rights {
            *spare = Registered::new(pd, first_contents(self.side, Area::Spare), rights)?;
        }
        Ok(())
    }

    pub fn region(&self, area: Area) -> Option<&Region> {
        self.areas[area as usize].region.as_ref()
    }

    pub fn start(&self, area: Area) -> RemoteAddr {
        self.areas[area as usize].start
    }

    pub fn sge(&self, span: &Span) -> Sge {
        let area = &self.areas[span.area as usize];
        let lkey = Lkey(area.lkey.0 ^ if span.is_forged { FORGERY } else { 0 });
        Sge { addr: area.start.addr + u64::from(span.offset), len: span.len, lkey }
    }

    /// Whether the program's QPs may use the span in this way.
    pub fn allows(&self, span: &Span, right: Access) -> bool {
        let has_right = self.region(span.area).is_some_and(|it| it.access().contains(right));
        let is_inside = span.offset + span.len <= span.area.len();
        has_right && is_inside && !span.is_forged && span.area != Area::Foreign
    }

    pub fn restore(&mut self) -> Result<()> {
        for (area, registered) in Area::ALL.into_iter().zip(&mut self.areas) {
            let is_changed = std::mem::take(&mut registered.is_changed);
            if let Some(region) = registered.region.as_ref().filter(|_| is_changed) {
                region.write(0, first_contents(self.side, area))?;
            }
        }
        Ok(())
    }

    /// Adds what has changed, but for the bytes that `undefined` gives for each area.
    pub fn report_changes(
        &mut self,
        undefined: impl Fn(Area) -> Vec<Range<usize>>,
        facts: &mut Vec<Fact>,
    ) -> Result<()> {
        for (area, registered) in Area::ALL.into_iter().zip(&mut self.areas) {
            let Some(region) = &registered.region else { continue };
            let (before, now) = (first_contents(self.side, area), &mut self.copy);
            now.resize(before.len(), 0);
            region.read(0, now)?;
            if now == before {
                continue;
            }
            registered.is_changed = true;
            for range in undefined(area) {
                now[range.clone()].copy_from_slice(&before[range]);
            }
            let runs = changed_runs(before, now);
            facts
                .extend(runs.map(|run| Fact::Wrote(self.side, area, run.start, now[run].to_vec())));
        }
        Ok(())
    }
}

fn changed_runs<'a>(before: &'a [u8], now: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
    const STRIDE: usize = 64;
    let mut at = 0;
    std::iter::from_fn(move || {
        while now.get(at..at + STRIDE).is_some_and(|it| *it == before[at..at + STRIDE]) {
            at += STRIDE;
        }
        let start = (at..now.len()).find(|&index| now[index] != before[index])?;
        at = (start..now.len()).find(|&index| now[index] == before[index]).unwrap_or(now.len());
        Some(start..at)
    })
}
