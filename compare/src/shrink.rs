//! Cuts a program down to what its disagreement needs.

use verbsim::{Result, SendFlags};

use crate::program::{Program, Step};

/// Each takes a run on the device.
const MOST_ATTEMPTS: usize = 200;

/// `failing_length` runs a program, and says after how many steps it has disagreed in the same way.
pub fn shrink(
    mut program: Program,
    mut failing_length: impl FnMut(&Program) -> Result<Option<usize>>,
) -> Result<Program> {
    let mut attempts = 0;
    loop {
        let before = program.clone();
        for pass in [without_other_links, without_steps, with_plainer_steps] {
            let mut index = 0;
            while let Some(mut smaller) = pass(&program).into_iter().nth(index) {
                attempts += 1;
                if attempts > MOST_ATTEMPTS {
                    return Ok(program);
                }
                match failing_length(&smaller)? {
                    Some(length) => {
                        smaller.steps.truncate(length);
                        program = smaller;
                    }
                    None => index += 1,
                }
            }
        }
        if program == before {
            return Ok(program);
        }
    }
}

fn without(program: &Program, is_dropped: impl Fn(usize, &Step) -> bool) -> Option<Program> {
    let kept = program.steps.iter().enumerate().filter(|&(index, step)| !is_dropped(index, step));
    let steps: Vec<Step> = kept.map(|(_, step)| step.clone()).collect();
    let is_smaller = !steps.is_empty() && steps.len() < program.steps.len();
    is_smaller.then(|| Program { links: program.links.clone(), steps })
}

/// The likeliest cuts: all that other links do, and all before the last link's latest connection.
fn without_other_links(program: &Program) -> Vec<Program> {
    let link = program.steps.last().and_then(Step::link);
    let connects = |step: &Step| matches!(step, Step::Connect(..)) && step.link() == link;
    let latest = program.steps.iter().rposition(connects).unwrap_or(0);
    [
        without(program, |_, step| step.link().is_some() && step.link() != link),
        without(program, |index, _| index + 1 < latest),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Pairs first, since a send needs its receive.
fn without_steps(program: &Program) -> Vec<Program> {
    let starts = || (0..program.steps.len().saturating_sub(1)).rev();
    let runs = starts().map(|start| start..start + 2).chain(starts().map(|start| start..start + 1));
    runs.filter_map(|run| without(program, |index, _| run.contains(&index))).collect()
}

fn with_plainer_steps(program: &Program) -> Vec<Program> {
    let replace = |index: usize, step: Step| {
        let mut plainer = program.clone();
        plainer.steps[index] = step;
        plainer
    };
    let steps = program.steps.iter().enumerate().rev();
    steps
        .flat_map(|(index, step)| plainer(step).into_iter().map(move |it| replace(index, it)))
        .collect()
}

fn plainer(step: &Step) -> Vec<Step> {
    match step {
        Step::Receive(end, receives) => {
            shorter(receives).map(|receives| Step::Receive(*end, receives)).collect()
        }
        Step::Send { end, requests, is_batch } => {
            let mut unsolicited = requests.clone();
            unsolicited.iter_mut().for_each(|request| request.flags -= SendFlags::SOLICITED);
            let lists = shorter(requests).chain((unsolicited != *requests).then_some(unsolicited));
            lists.map(|requests| Step::Send { end: *end, requests, is_batch: *is_batch }).collect()
        }
        _ => Vec::new(),
    }
}

/// The list without each of its items in turn, unless it has only one.
fn shorter<T: Clone>(list: &[T]) -> impl Iterator<Item = Vec<T>> {
    let indices = (0..list.len()).rev().filter(|_| list.len() > 1);
    indices.map(|index| [&list[..index], &list[index + 1..]].concat())
}
