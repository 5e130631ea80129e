//! What to say about a word that is not one of those known.

pub(crate) use verbsim_api::nearest;

/// The end of a message about `typed`: the word that was meant, or else the choice.
pub(crate) fn advice<S: AsRef<str>>(typed: &str, known: &[S]) -> String {
    const MOST_LISTED: usize = 32;
    if let Some(meant) = nearest(typed, known) {
        return format!("did you mean {meant}?");
    }
    let listed: Vec<&str> = known.iter().take(MOST_LISTED).map(AsRef::as_ref).collect();
    let more = if known.len() > MOST_LISTED { ", …" } else { "" };
    match listed[..] {
        [] => "there is none".to_owned(),
        [only] => format!("expected {only}"),
        _ => format!("expected one of {}{more}", listed.join(", ")),
    }
}

/// A user's text for a message: in quotes, escaped, and cut if it is long.
pub(crate) fn shown(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
