//! Splits PTX text into tokens, and steps through them.
//!
//! A word keeps its dots, so `ld.global.f32`, `%tid.x` and `.reg` are one token each.

use super::Parsed;
use crate::error::ParseError;

pub(super) struct Tokens<'text> {
    tokens: Vec<(&'text str, u32)>,
    position: usize,
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_$%.".contains(character)
}

impl<'text> Tokens<'text> {
    pub fn new(text: &'text [u8]) -> Result<Self, ParseError> {
        let mut tokens = Vec::new();
        for (bytes, line) in text.split(|&byte| byte == b'\n').zip(1..) {
            let Some(code) = str::from_utf8(bytes).ok().filter(|code| code.is_ascii()) else {
                return Err(ParseError { line, message: "non-ASCII byte".into() });
            };
            let mut rest = code.split_once("//").map_or(code, |(code, _)| code).trim();
            while !rest.is_empty() {
                let word_length = rest.find(|next| !is_word_character(next)).unwrap_or(rest.len());
                let (token, after) = rest.split_at(word_length.max(1));
                tokens.push((token, line));
                rest = after.trim_start();
            }
        }
        Ok(Tokens { tokens, position: 0 })
    }

    /// The line of the token taken last.
    pub fn line(&self) -> u32 {
        self.tokens.get(self.position.saturating_sub(1)).map_or(1, |token| token.1)
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// Goes back, so that an error found late is reported on the line of its cause.
    pub fn rewind(&mut self, position: usize) {
        self.position = position;
    }

    pub fn peek(&self) -> Option<&'text str> {
        self.tokens.get(self.position).map(|token| token.0)
    }

    pub fn take(&mut self) -> Parsed<&'text str> {
        let token = self.peek().ok_or("unexpected end of the text")?;
        self.position += 1;
        Ok(token)
    }

    pub fn take_if(&mut self, wanted: &str) -> bool {
        let found = self.peek() == Some(wanted);
        self.position += usize::from(found);
        found
    }

    pub fn expect(&mut self, wanted: &str) -> Parsed<()> {
        match self.take()? {
            token if token == wanted => Ok(()),
            token => Err(format!("expected `{wanted}`, found `{token}`")),
        }
    }

    pub fn identifier(&mut self) -> Parsed<&'text str> {
        identifier(self.take()?)
    }

    /// A size, count or alignment.
    pub fn count(&mut self) -> Parsed<u32> {
        let token = self.take()?;
        let count = integer(token).and_then(|count| u32::try_from(count).ok());
        count.filter(|&count| count > 0).ok_or_else(|| format!("`{token}` is not a positive count"))
    }

    /// One or more items with commas between them.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take_if(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }
}

pub(super) fn identifier(token: &str) -> Parsed<&str> {
    let (first, rest) = token.split_at(1);
    let starts_well = first.starts_with(char::is_alphabetic) || (matches!(first, "_" | "$" | "%") && !rest.is_empty());
    if starts_well && !rest.contains(['.', '%']) { Ok(token) } else { Err(format!("expected a name, found `{token}`")) }
}

pub(super) fn integer(token: &str) -> Option<u64> {
    let (digits, radix) = match token.strip_suffix('U').unwrap_or(token) {
        text if text.starts_with("0x") || text.starts_with("0X") => (&text[2..], 16),
        text if text.starts_with("0b") || text.starts_with("0B") => (&text[2..], 2),
        text if text.starts_with('0') => (text, 8),
        text => (text, 10),
    };
    u64::from_str_radix(digits, radix).ok()
}
