//! Cuts a script into statements without parsing it, so that a mistake in one does not hide the others.

/// A script, cut at its semicolons. Pieces that hold only space and comments are left out.
#[derive(Debug, PartialEq, Eq)]
pub struct Script<'a> {
    /// The statements that a semicolon ends, without it.
    pub complete: Vec<&'a str>,
    /// What follows the last semicolon: a shell waits for more, and at the end of a file it is a statement.
    pub rest: Option<&'a str>,
}

/// Never fails, and runs on any thread.
pub fn split(script: &str) -> Script<'_> {
    let bytes = script.as_bytes();
    let mut complete = Vec::new();
    let (mut start, mut at, mut has_words) = (0, 0, false);
    while at < bytes.len() {
        let rest = &bytes[at..];
        // A quote or a comment that is never closed has no length.
        let (length, is_word) = match rest {
            [b';', ..] => {
                if std::mem::take(&mut has_words) {
                    complete.push(script[start..at].trim());
                }
                start = at + 1;
                (Some(1), false)
            }
            [b'-', b'-', ..] => (Some(rest.iter().take_while(|byte| **byte != b'\n').count()), false),
            [b'/', b'*', ..] => (comment_length(rest), false),
            [b'e' | b'E', b'\'', ..] => (quoted_length(&rest[1..], true).map(|length| length + 1), true),
            [b'\'' | b'"' | b'`', ..] => (quoted_length(rest, false), true),
            [b'$', ..] => (dollar_quoted_length(rest), true),
            [first, ..] if is_word_byte(*first) => {
                (Some(rest.iter().take_while(|byte| is_word_byte(**byte) || **byte == b'$').count()), true)
            }
            _ => (Some(1), !rest[0].is_ascii_whitespace()),
        };
        has_words |= is_word || length.is_none();
        at += length.unwrap_or(rest.len());
    }
    Script { complete, rest: has_words.then(|| script[start..].trim_start()) }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn quoted_length(text: &[u8], backslash_escapes: bool) -> Option<usize> {
    let quote = text[0];
    let mut at = 1;
    loop {
        match *text.get(at)? {
            b'\\' if backslash_escapes => at += 2,
            byte if byte != quote => at += 1,
            _ if text.get(at + 1) == Some(&quote) => at += 2,
            _ => return Some(at + 1),
        }
    }
}

fn comment_length(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        match text.get(at..at + 2)? {
            b"/*" => (at, depth) = (at + 2, depth + 1),
            b"*/" => (at, depth) = (at + 2, depth - 1),
            _ => at += 1,
        }
    }
    Some(at)
}

/// The length of `$tag$...$tag$`, or 1 if the dollar sign opens no string.
fn dollar_quoted_length(text: &[u8]) -> Option<usize> {
    let tag_end = 1 + text[1..].iter().take_while(|byte| is_word_byte(**byte)).count();
    if text.get(tag_end) != Some(&b'$') {
        return Some(1);
    }
    let (tag, body) = text.split_at(tag_end + 1);
    body.windows(tag.len()).position(|window| window == tag).map(|length| length + 2 * tag.len())
}
