//! Folding repeats: a few lines, a count now and then, and the whole count at the end.

use std::fmt::{self, Write as _};
use std::hash::{DefaultHasher, Hasher};
use std::io::Write as _;

use verbsim_sim::Finding;

use super::stderr::{Stderr, short_line};

/// How many different lines of one shape are printed.
const EXAMPLES: usize = 3;
/// How many shapes are told apart.
const SHAPES: usize = 256;
/// After its examples, a shape is mentioned when its count reaches a power of this.
const REMINDER: u64 = 1000;

#[derive(Default)]
pub struct Repeats {
    explanations: Vec<(u64, Tally)>,
    findings: Vec<Tally>,
}

#[derive(Default)]
struct Tally {
    examples: Vec<String>,
    count: u64,
    /// How many the lines so far account for.
    told: u64,
}

impl Tally {
    fn add(&mut self, example: Option<String>, stderr: &mut Stderr) {
        self.count += 1;
        if let Some(text) = example.filter(|text| !self.examples.contains(text)) {
            stderr.write(&text, b"");
            self.examples.push(text);
            self.told += 1;
        } else if self.count == REMINDER.pow(self.count.ilog(REMINDER)) {
            self.tell("so far", stderr);
        }
    }

    fn tell(&mut self, when: &str, stderr: &mut Stderr) {
        let Some(text) = self.examples.first().filter(|_| self.told < self.count) else { return };
        let mut room = [0; 80];
        let mut suffix = std::io::Cursor::new(&mut room[..]);
        _ = write!(suffix, " (this and the like: {} times {when})", self.count);
        let len = suffix.position() as usize;
        stderr.write(text, &room[..len]);
        self.told = self.count;
    }
}

impl Repeats {
    pub fn note(&mut self, topic: Option<u64>, words: fmt::Arguments<'_>, stderr: &mut Stderr) {
        let shape = topic.unwrap_or_else(|| shape_of(words));
        let known = self.explanations.iter().position(|(seen, _)| *seen == shape);
        let position = known.unwrap_or(self.explanations.len().min(SHAPES));
        if position == self.explanations.len() {
            self.explanations.push((shape, Tally::default()));
        }
        let tally = &mut self.explanations[position].1;
        // Past the first thousand, a repeat is not worth putting into words.
        let wants_example = tally.examples.len() < EXAMPLES && tally.count + 1 < REMINDER;
        let example = match position {
            SHAPES => Some("failures of further kinds are only counted".to_owned()),
            _ => wants_example.then(|| short_line(&words.to_string())),
        };
        tally.add(example, stderr);
    }

    pub fn note_finding(&mut self, position: usize, finding: &Finding, stderr: &mut Stderr) {
        let is_new = position == self.findings.len();
        if is_new {
            self.findings.push(Tally::default());
        }
        self.findings[position].add(is_new.then(|| short_line(&finding.to_string())), stderr);
    }

    pub fn give_final_counts(&mut self, stderr: &mut Stderr) {
        let tallies =
            self.explanations.iter_mut().map(|(_, tally)| tally).chain(&mut self.findings);
        tallies.for_each(|tally| tally.tell("in all", stderr));
    }
}

/// A hash of the words, without the numbers and addresses among them.
fn shape_of(words: fmt::Arguments<'_>) -> u64 {
    #[derive(Default)]
    struct Shape {
        hasher: DefaultHasher,
        /// Of the current word.
        sum: u64,
        has_digit: bool,
    }

    impl fmt::Write for Shape {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            for byte in text.bytes() {
                if byte == b' ' {
                    self.hasher.write_u64(if self.has_digit { 0 } else { self.sum });
                    (self.sum, self.has_digit) = (0, false);
                } else {
                    self.sum = self.sum.wrapping_mul(31).wrapping_add(byte.into());
                    self.has_digit |= byte.is_ascii_digit();
                }
            }
            Ok(())
        }
    }

    let mut shape = Shape::default();
    _ = write!(shape, "{words} ");
    shape.hasher.finish()
}
