//! Cuts a script into statements without parsing it, so that a mistake in one does not hide the others.

/// A script, cut at its semicolons. Pieces that hold only space and comments are left out.
#[derive(Debug, PartialEq, Eq)]
pub struct Script<'a> {
    /// The statements that a semicolon ends, without it.
    pub complete: Vec<&'a str>,
    /// What follows the last semicolon: a shell waits for more, and at the end of a file it is a statement.
    pub rest: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LexemeKind {
    Space,
    Comment,
    /// A keyword, or a name without quotes.
    Word,
    QuotedName,
    Number,
    String,
    Symbol,
}

/// A piece of text that need not be valid SQL, such as a statement that is still being typed.
#[derive(Clone, Copy, Debug)]
pub struct Lexeme<'a> {
    pub kind: LexemeKind,
    /// An offset in bytes.
    pub start: usize,
    pub text: &'a str,
    /// A quote or a comment that is never closed takes the rest of the text.
    pub is_closed: bool,
}

/// The pieces that make up the whole of `text`, in order.
pub fn lexemes(text: &str) -> impl Iterator<Item = Lexeme<'_>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (start, rest) = (at, &text.as_bytes()[at..]);
        let run = |belongs: fn(u8) -> bool| Some(rest.iter().take_while(|byte| belongs(**byte)).count());
        let word = || run(|byte| is_word_byte(byte) || byte == b'$');
        let (kind, length) = match rest {
            [] => return None,
            [b'-', b'-', ..] => (LexemeKind::Comment, run(|byte| byte != b'\n')),
            [b'/', b'*', ..] => (LexemeKind::Comment, comment_length(rest)),
            [b'e' | b'E', b'\'', ..] => {
                (LexemeKind::String, quoted_length(&rest[1..], true).map(|length| length + 1))
            }
            [b'\'', ..] => (LexemeKind::String, quoted_length(rest, false)),
            [b'"' | b'`', ..] => (LexemeKind::QuotedName, quoted_length(rest, false)),
            [b'$', ..] => match dollar_quoted_length(rest) {
                Some(1) => (LexemeKind::Symbol, Some(1)),
                length => (LexemeKind::String, length),
            },
            [b'0'..=b'9', ..] => (LexemeKind::Number, word()),
            [first, ..] if is_word_byte(*first) => (LexemeKind::Word, word()),
            [first, ..] if first.is_ascii_whitespace() => {
                (LexemeKind::Space, run(|byte| byte.is_ascii_whitespace()))
            }
            _ => (LexemeKind::Symbol, Some(1)),
        };
        at += length.unwrap_or(rest.len());
        Some(Lexeme { kind, start, text: &text[start..at], is_closed: length.is_some() })
    })
}

/// Never fails, and runs on any thread.
pub fn split(script: &str) -> Script<'_> {
    let mut complete = Vec::new();
    let (mut start, mut has_words) = (0, false);
    for lexeme in lexemes(script) {
        if lexeme.text == ";" {
            if std::mem::take(&mut has_words) {
                complete.push(script[start..lexeme.start].trim());
            }
            start = lexeme.start + 1;
        } else {
            has_words |=
                !(lexeme.is_closed && matches!(lexeme.kind, LexemeKind::Space | LexemeKind::Comment));
        }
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
