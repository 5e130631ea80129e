//! Finding the word that a user has meant.

/// The known word that `typed` is most likely a slip for.
pub fn nearest<S: AsRef<str>>(typed: &str, known: &[S]) -> Option<String> {
    // Comparing takes time in the product of the lengths.
    if typed.len() > 200 {
        return None;
    }
    let plain = |word: &str| word.to_lowercase().replace('_', "-");
    let typed = plain(typed);
    let near = known.iter().map(AsRef::as_ref).filter_map(|word| {
        let meant = plain(word);
        let distance = strsim::damerau_levenshtein(&meant, &typed);
        let overlaps = meant.len().min(typed.len()) > 2
            && (meant.starts_with(&typed) || typed.starts_with(&meant));
        (overlaps || distance <= meant.len().div_ceil(4).min(meant.len().saturating_sub(1)))
            .then_some((distance, word))
    });
    near.min_by_key(|(distance, _)| *distance).map(|(_, word)| word.to_owned())
}
