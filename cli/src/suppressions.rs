//! The file that tells ThreadSanitizer to ignore the libraries, whose locks it cannot see.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use crate::cache;

const OURS: &[u8] = b"called_from_lib:libverbsim.so";
const OPTION: &[u8] = b"suppressions=";
const SEPARATORS: &[u8] = b" ,:\n\t\r";
const QUOTES: [u8; 2] = *b"\"'";

/// `TSAN_OPTIONS` with our suppression. It takes only one file, so ours has a copy of the user's.
pub fn added_to(options: &OsStr, directory: &Path) -> Result<OsString, String> {
    let users = file_in(options.as_bytes());
    // One that cannot be read here is left for ThreadSanitizer to find, or to complain of.
    let Some(text) = users.map_or(Some(Vec::new()), read) else { return Ok(options.into()) };
    if text.split(|&byte| byte == b'\n').any(|line| line == OURS) {
        return Ok(options.into());
    }
    let file = cache::store(directory, "suppressions", &[OURS, b"\n", &text].concat())?;
    let file = file.as_os_str().as_bytes();
    let Some(quote) = QUOTES.into_iter().find(|quote| !file.contains(quote)) else {
        return Ok(options.into());
    };
    let ours = [OPTION, &[quote], file, &[quote]].concat();
    // The last one wins, and an `include` may name one too.
    let all = match users {
        _ if options.is_empty() => ours,
        Some(_) => [options.as_bytes(), &ours].join(&b':'),
        None => [&ours, options.as_bytes()].join(&b':'),
    };
    Ok(OsString::from_vec(all))
}

/// Reading a pipe would leave nothing for the program.
fn read(file: &[u8]) -> Option<Vec<u8>> {
    let path = Path::new(OsStr::from_bytes(file));
    if file.is_empty() { Some(Vec::new()) } else { path.is_file().then(|| fs::read(path).ok())? }
}

/// The value of the last `suppressions`, as the sanitizers parse their options.
fn file_in(mut rest: &[u8]) -> Option<&[u8]> {
    let mut file = None;
    while let Some(equals) = rest.iter().position(|&byte| byte == b'=') {
        let (name, after) = rest.split_at(equals + 1);
        let (ends, after) = match after {
            [quote, quoted @ ..] if QUOTES.contains(quote) => (&after[..1], quoted),
            _ => (SEPARATORS, after),
        };
        let value = after.split(|byte| ends.contains(byte)).next()?;
        if name.rsplit(|byte| SEPARATORS.contains(byte)).next() == Some(OPTION) {
            file = Some(value);
        }
        rest = after.get(value.len() + 1..).unwrap_or_default();
    }
    file
}
