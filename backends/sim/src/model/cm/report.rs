//! What each id is waiting for, for the report of a failed wait.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::Cm;
use super::id::{Id, State};
use crate::model::cause::Count;

impl Cm {
    /// A line for each id, and whether that id is at rest.
    pub fn describe_ids(&self) -> impl Iterator<Item = (bool, String)> {
        let mut unread = BTreeMap::<_, Vec<_>>::new();
        for event in self.channels.values().flat_map(|channel| channel.events.iter()) {
            unread.entry(event.id).or_default().push(event.kind);
        }
        self.ids.values().map(move |id| {
            let mut line = describe(id);
            let mut is_at_rest = matches!(id.state, State::Established | State::Closed);
            for kind in unread.remove(&id.handle).unwrap_or_default() {
                _ = write!(line, "; its {kind} is unread");
                is_at_rest = false;
            }
            (is_at_rest, line)
        })
    }
}

fn describe(id: &Id) -> String {
    let mut line = format!("{} id", id.space);
    if let Some(local) = id.local {
        _ = write!(line, " {local}");
    }
    if let Some(peer) = id.peer {
        _ = write!(line, " → {peer}");
    }
    _ = write!(line, " {}", id.state);
    if let Some(pending) = &id.pending {
        _ = write!(line, ", after {}", Count(pending.attempts.into(), "attempt"));
        if let Some(dropped) = &pending.dropped {
            _ = write!(line, "; one was dropped because {dropped}");
        }
    }
    for join in &id.joins {
        _ = write!(line, "; it has joined {}", join.group);
    }
    line
}
