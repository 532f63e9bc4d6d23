//! A parsed document as a flat list of tokens, whose buffers serve one record after another.

use std::iter::from_fn;

use crate::fault::{Checked, Fault};
use crate::{number, parse};

/// What the buffers keep of the room that an unusually large record took.
const KEPT_TEXT_BYTES: usize = 1 << 20;
const KEPT_TOKENS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Null,
    False,
    True,
    Number,
    String,
    Array,
    Object,
}

/// An array's token is followed by its items, and an object's by its names and values in turn.
#[derive(Clone, Copy)]
pub(crate) struct Token {
    pub kind: Kind,
    /// Where its [text](Node::text) lies in the tape's.
    pub start: u32,
    pub end: u32,
    /// The first token that is not part of this value.
    pub next: u32,
}

#[derive(Default)]
pub(crate) struct Tape {
    /// The document, and after it the content of each string that has escapes.
    text: String,
    tokens: Vec<Token>,
}

impl Tape {
    pub(crate) fn of(document: &str) -> Checked<Self> {
        let mut tape = Self::default();
        tape.parse(document.as_bytes())?;
        Ok(tape)
    }

    /// Replaces the tape's content, and returns the top-level value.
    pub(crate) fn parse(&mut self, document: &[u8]) -> Checked<Node<'_>> {
        self.text.clear();
        self.text.shrink_to(KEPT_TEXT_BYTES);
        self.tokens.clear();
        self.tokens.shrink_to(KEPT_TOKENS);
        let document = str::from_utf8(document).map_err(|error| {
            Fault::new(format_args!("it is not JSON: byte {} is not UTF-8", error.valid_up_to()))
        })?;
        parse::document(document, &mut self.text, &mut self.tokens)?;
        Ok(self.root())
    }

    /// The top-level value. The last parse must have succeeded.
    pub(crate) fn root(&self) -> Node<'_> {
        Node { tape: self, at: 0 }
    }
}

/// One value on a tape.
#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    tape: &'a Tape,
    at: u32,
}

impl<'a> Node<'a> {
    pub(crate) fn kind(self) -> Kind {
        self.token().kind
    }

    pub(crate) fn is_null(self) -> bool {
        self.kind() == Kind::Null
    }

    /// A string's content, or any other value as it was written.
    pub(crate) fn text(self) -> &'a str {
        let token = self.token();
        &self.tape.text[token.start as usize..token.end as usize]
    }

    /// The document up to this value, which must not be a string.
    pub(crate) fn text_before(self) -> &'a str {
        &self.tape.text[..self.token().start as usize]
    }

    /// Its text, if it is of this kind.
    pub(crate) fn text_of(self, kind: Kind) -> Option<&'a str> {
        (self.kind() == kind).then(|| self.text())
    }

    /// An array's items.
    pub(crate) fn items(self) -> impl Iterator<Item = Node<'a>> {
        let tape = self.tape;
        let end = self.token().next;
        let mut at = self.at + 1;
        from_fn(move || {
            if at >= end {
                return None;
            }
            let item = Node { tape, at };
            at = item.token().next;
            Some(item)
        })
    }

    /// An object's names and values.
    pub(crate) fn members(self) -> impl Iterator<Item = (Node<'a>, Node<'a>)> {
        let mut parts = self.items();
        from_fn(move || Some((parts.next()?, parts.next()?)))
    }

    /// The member of that name, if this is an object that has one.
    pub(crate) fn get(self, name: &str) -> Option<Node<'a>> {
        if self.kind() != Kind::Object {
            return None;
        }
        self.members().find(|(found, _)| found.text() == name).map(|(_, value)| value)
    }

    /// Its kind, for a message.
    pub(crate) fn describe(self) -> &'static str {
        match self.kind() {
            Kind::Null => "null",
            Kind::False | Kind::True => "a boolean",
            Kind::Number => "a number",
            Kind::String => "a string",
            Kind::Array => "an array",
            Kind::Object => "an object",
        }
    }

    /// The value without spaces, spelled as Java's libraries spell it unless that would round it.
    pub(crate) fn to_json(self) -> String {
        let mut json = String::new();
        self.write(&mut json);
        json
    }

    fn write(self, json: &mut String) {
        let (open, close) = match self.kind() {
            Kind::Null | Kind::False | Kind::True => return json.push_str(self.text()),
            Kind::Number => return json.push_str(&number::respelled(self.text())),
            Kind::String => return write_string(self.text(), json),
            Kind::Array => ('[', ']'),
            Kind::Object => ('{', '}'),
        };
        json.push(open);
        for (position, part) in self.items().enumerate() {
            if position > 0 {
                json.push(if open == '{' && position % 2 == 1 { ':' } else { ',' });
            }
            part.write(json);
        }
        json.push(close);
    }

    fn token(self) -> Token {
        self.tape.tokens[self.at as usize]
    }
}

fn write_string(text: &str, json: &mut String) {
    json.push('"');
    for character in text.chars() {
        match character {
            '"' => json.push_str("\\\""),
            '\\' => json.push_str("\\\\"),
            '\u{8}' => json.push_str("\\b"),
            '\u{c}' => json.push_str("\\f"),
            '\n' => json.push_str("\\n"),
            '\r' => json.push_str("\\r"),
            '\t' => json.push_str("\\t"),
            control if control < ' ' => json.push_str(&format!("\\u{:04X}", u32::from(control))),
            plain => json.push(plain),
        }
    }
    json.push('"');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_is_written_back_without_spaces() {
        let tape = Tape::of(r#" { "a" : [ 1 , 2.50 , { } , [ ] ] , "b\u001f\n\/" : null } "#);
        assert_eq!(tape.unwrap().root().to_json(), r#"{"a":[1,2.5,{},[]],"b\u001F\n/":null}"#);
    }

    #[test]
    fn members_are_found_beyond_nested_values() {
        let tape = Tape::of(r#"{"a":{"b":1},"\u0062":"x\ud83d\ude00é"}"#).unwrap();
        assert_eq!(tape.root().get("b").unwrap().text(), "x😀é");
        assert!(tape.root().get("c").is_none());
    }
}
