//! Random programs, mostly legal.
//!
//! The generator guesses at each QP's state, only so that most steps get far enough to matter. It
//! never asks the model, and a wrong guess is just one more illegal step. What it does guarantee is
//! that no program races with itself in a way whose outcome the rules leave undefined.

mod dice;
mod flaws;
mod hazards;
mod states;
mod traffic;

use std::ops::Range;

use verbsim::{Access, Arm, Need, QpState, QpType};

use self::dice::Dice;
use crate::features::Features;
use crate::hazard::Hazard;
use crate::program::{End, Link, Program, Queue, Settings, Side, Step};

const STEPS: usize = 40;

pub fn program(seed: u64, features: &Features) -> Program {
    let mut dice = Dice::new(seed);
    let links: Vec<Link> = (0..dice.within(1..=3)).map(|_| link(&mut dice, features)).collect();
    let guesses = links.iter().map(|_| Default::default()).collect();
    let program = Program { links, steps: Vec::new() };
    let mut writer = Writer { dice, features, program, guesses, last_id: 0, inbox_used: [0; 2] };
    while writer.program.steps.len() < STEPS {
        writer.add_something();
    }
    if features.avoids(Hazard::FlushWithoutDepth) {
        hazards::keep_flushes_from_depthless_qps(&mut writer.program.steps);
    }
    writer.program
}

fn link(dice: &mut Dice, features: &Features) -> Link {
    let weigh = |&transport: &QpType| (if transport == QpType::RC { 3 } else { 1 }, transport);
    let transport = dice.weighted(&features.transports.iter().map(weigh).collect::<Vec<_>>());
    let uses_srq = features.has(Need::Srq) && transport != QpType::UC && dice.percent(25);
    Link { transport, uses_srq, signals_all: dice.percent(20) }
}

struct Writer<'a> {
    dice: Dice,
    features: &'a Features,
    program: Program,
    guesses: Vec<[Guess; 2]>,
    last_id: u64,
    inbox_used: [u32; 2],
}

/// What is taken to hold for a QP since it was last reset.
#[derive(Clone, Default)]
struct Guess {
    state: QpState,
    settings: Option<Settings>,
    /// Something was done that probably failed it.
    is_doomed: bool,
    has_sent: bool,
    /// It was reset on its own, after traffic. So its PSNs are not those that its peer has come to.
    is_out_of_step: bool,
    /// The lengths of messages that were sent to it without a receive.
    unreceived: Vec<u32>,
    /// The lengths of its windows, by type, if they are bound.
    windows: [Option<u32>; 2],
    /// The length that its type 2 window had when it was invalidated.
    revoked: Option<u32>,
    /// The offsets that its reads have named, which a later write could overtake.
    read: Vec<Range<u32>>,
    /// One of its reads or atomics may fail here after it has run there. Whether later requests run
    /// meanwhile is open, unless they are fenced.
    must_fence: bool,
}

type Action<'a> = fn(&mut Writer<'a>, End);

impl<'a> Writer<'a> {
    fn guess(&mut self, end: End) -> &mut Guess {
        &mut self.guesses[end.link][end.side as usize]
    }

    fn transport(&self, end: End) -> QpType {
        self.program.links[end.link].transport
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn push(&mut self, step: Step) {
        self.program.steps.push(step);
    }

    fn add_something(&mut self) {
        let link = self.dice.within(0..=self.guesses.len() as u32 - 1) as usize;
        let end = End { link, side: self.dice.one_of(&Side::BOTH) };
        let is_working = |guess: &Guess| {
            !guess.is_doomed && matches!(guess.state, QpState::RTR | QpState::RTS | QpState::SQD)
        };
        let is_barred = self.features.avoids(Hazard::Duplicates)
            && self.guesses[link].iter().any(|guess| guess.is_out_of_step);
        if is_barred || (!self.guesses[link].iter().all(is_working) && self.dice.percent(70)) {
            return self.connect(link);
        }
        if !self.guess(end).unreceived.is_empty() && self.dice.percent(60) {
            let lengths = std::mem::take(&mut self.guess(end).unreceived);
            return self.receive(end, &lengths);
        }
        if self.guess(end).state == QpState::SQD && self.dice.percent(40) {
            return self.modify_to(end, QpState::RTS);
        }
        let has_windows = self.features.has(Need::Windows) && self.transport(end) != QpType::UD;
        let actions: [(u32, Action<'a>); 7] = [
            (50, Self::traffic),
            (12, Self::modify),
            (if has_windows { 12 } else { 0 }, Self::bind),
            (5, Self::spare_receives),
            (8, Self::arm),
            (if self.program.links[link].uses_srq { 8 } else { 0 }, Self::limit_srq),
            (4, Self::reregister),
        ];
        self.dice.weighted(&actions)(self, end);
    }

    fn arm(&mut self, end: End) {
        let queue = self.dice.one_of(&[Queue::Send, Queue::Receive]);
        let has_solicited = !self.features.is_efa();
        let arm = if has_solicited && self.dice.percent(50) { Arm::Solicited } else { Arm::Any };
        self.push(Step::Arm(end.side, queue, arm));
    }

    fn limit_srq(&mut self, end: End) {
        let limit = match self.dice.percent(10) {
            true => self.features.srq_receives + 1,
            false => self.dice.within(0..=4),
        };
        self.push(Step::LimitSrq(end.side, limit));
    }

    fn reregister(&mut self, end: End) {
        let rights = Access::from_bits_retain(self.dice.within(0..=Access::FULL.bits()));
        let rights = self.dice.percent(75).then_some(self.features.limit(rights));
        self.push(Step::Reregister(end.side, rights));
    }
}
