//! JSON's grammar, strictly as RFC 8259 has it.
//!
//! Numbers stay text, because only their columns decide what they become. `serde_json` would round
//! them to 64 bits first.

use crate::fault::{Checked, Fault};
use crate::layout::MAX_RECORD_BYTES;
use crate::tape::{Kind, Token};

const MAX_NESTING: usize = 128;
const MAX_TOKENS: usize = MAX_RECORD_BYTES / size_of::<Token>();

/// Fills the empty buffers of a tape.
pub(crate) fn document(source: &str, text: &mut String, tokens: &mut Vec<Token>) -> Checked<()> {
    // This also keeps every position within 32 bits.
    if source.len() > MAX_RECORD_BYTES {
        return Err(Fault::new(format_args!("it exceeds {} MiB", MAX_RECORD_BYTES >> 20)));
    }
    text.push_str(source);
    let mut parser = Parser { source, at: 0, text, tokens };
    parser.value(0)?;
    parser.skip_spaces();
    match parser.peek() {
        None => Ok(()),
        Some(_) => Err(parser.expected("the end")),
    }
}

struct Parser<'a> {
    source: &'a str,
    at: usize,
    text: &'a mut String,
    tokens: &'a mut Vec<Token>,
}

impl Parser<'_> {
    fn value(&mut self, depth: usize) -> Checked<()> {
        if self.tokens.len() >= MAX_TOKENS {
            return Err(Fault::new(format_args!("it has more than {MAX_TOKENS} names and values")));
        }
        self.skip_spaces();
        let start = self.at;
        let kind = match self.peek() {
            Some(b'{') => return self.container(Kind::Object, b'}', depth),
            Some(b'[') => return self.container(Kind::Array, b']', depth),
            Some(b'"') => return self.string(),
            Some(b'-' | b'0'..=b'9') => self.number()?,
            Some(b't') => self.word("true", Kind::True)?,
            Some(b'f') => self.word("false", Kind::False)?,
            _ => self.word("null", Kind::Null)?,
        };
        self.push(kind, start, self.at);
        Ok(())
    }

    fn container(&mut self, kind: Kind, close: u8, depth: usize) -> Checked<()> {
        if depth >= MAX_NESTING {
            return Err(Fault::new(format_args!("it nests more than {MAX_NESTING} deep")));
        }
        let position = self.tokens.len();
        self.push(kind, self.at, self.at);
        self.at += 1;
        self.skip_spaces();
        while !self.take(close) {
            if self.tokens.len() > position + 1 && !self.take(b',') {
                return Err(self.expected("a comma or a closing bracket"));
            }
            if kind == Kind::Object {
                self.name()?;
            }
            self.value(depth + 1)?;
            self.skip_spaces();
        }
        self.tokens[position].end = self.at as u32;
        self.tokens[position].next = self.tokens.len() as u32;
        Ok(())
    }

    fn name(&mut self) -> Checked<()> {
        self.skip_spaces();
        if self.peek() != Some(b'"') {
            return Err(self.expected("a name in quotes"));
        }
        self.string()?;
        self.skip_spaces();
        if self.take(b':') { Ok(()) } else { Err(self.expected("a colon")) }
    }

    fn string(&mut self) -> Checked<()> {
        self.at += 1;
        let mut run = self.at;
        self.skip_plain_characters();
        if self.take(b'"') {
            self.push(Kind::String, run, self.at - 1);
            return Ok(());
        }
        let start = self.text.len();
        loop {
            self.text.push_str(&self.source[run..self.at]);
            if self.take(b'"') {
                self.push(Kind::String, start, self.text.len());
                return Ok(());
            }
            if !self.take(b'\\') {
                return Err(self.expected("a closing quote or an escape"));
            }
            let escaped = self.escape().ok_or_else(|| self.expected("an escaped character"))?;
            self.text.push(escaped);
            run = self.at;
            self.skip_plain_characters();
        }
    }

    fn escape(&mut self) -> Option<char> {
        let letter = self.peek()?;
        self.at += 1;
        Some(match letter {
            b'"' | b'\\' | b'/' => char::from(letter),
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => {
                let first = self.code_unit()?;
                if let Some(whole) = char::from_u32(first.into()) {
                    return Some(whole);
                }
                if !(self.take(b'\\') && self.take(b'u')) {
                    return None;
                }
                char::decode_utf16([first, self.code_unit()?]).next()?.ok()?
            }
            _ => return None,
        })
    }

    fn code_unit(&mut self) -> Option<u16> {
        let mut unit = 0;
        for _ in 0..4 {
            unit = unit * 16 + char::from(self.peek()?).to_digit(16)? as u16;
            self.at += 1;
        }
        Some(unit)
    }

    fn number(&mut self) -> Checked<Kind> {
        self.take(b'-');
        if !self.take(b'0') {
            self.digits()?;
        }
        if self.take(b'.') {
            self.digits()?;
        }
        if self.take(b'e') || self.take(b'E') {
            if !self.take(b'+') {
                self.take(b'-');
            }
            self.digits()?;
        }
        Ok(Kind::Number)
    }

    fn digits(&mut self) -> Checked<()> {
        let start = self.at;
        self.skip_while(|byte| byte.is_ascii_digit());
        if self.at > start { Ok(()) } else { Err(self.expected("a digit")) }
    }

    fn word(&mut self, word: &str, kind: Kind) -> Checked<Kind> {
        if !self.source.as_bytes()[self.at..].starts_with(word.as_bytes()) {
            return Err(self.expected("a value"));
        }
        self.at += word.len();
        Ok(kind)
    }

    fn skip_spaces(&mut self) {
        self.skip_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'));
    }

    fn skip_plain_characters(&mut self) {
        self.skip_while(|byte| byte >= b' ' && byte != b'"' && byte != b'\\');
    }

    fn skip_while(&mut self, test: impl Fn(u8) -> bool) {
        let rest = &self.source.as_bytes()[self.at..];
        self.at += rest.iter().position(|&byte| !test(byte)).unwrap_or(rest.len());
    }

    fn peek(&self) -> Option<u8> {
        self.source.as_bytes().get(self.at).copied()
    }

    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    fn push(&mut self, kind: Kind, start: usize, end: usize) {
        let next = self.tokens.len() as u32 + 1;
        self.tokens.push(Token { kind, start: start as u32, end: end as u32, next });
    }

    #[cold]
    fn expected(&self, what: &str) -> Fault {
        Fault::new(format_args!("it is not JSON: expected {what} at byte {}", self.at))
    }
}

#[cfg(test)]
mod tests {
    use crate::tape::Tape;

    #[test]
    fn what_the_grammar_lacks_is_refused() {
        let structures = ["", " ", "{", "[1,]", "[,1]", "[1 2]", "[1}", "{a:1}", "{} {}", "nul"];
        let numbers = ["01", "-", "1.", ".5", "+1", "1e", "1e+-1", "NaN", "1x"];
        let strings =
            [r#""a"#, "\"\n\"", r#""\é""#, r#""\u12""#, r#""\ud800""#, r#""\udc00\udc00""#];
        let objects = [r#"{"a"}"#, r#"{"a":1,}"#, r#"{"a":}"#];
        for text in structures.into_iter().chain(numbers).chain(strings).chain(objects) {
            let fault = Tape::of(text).err().unwrap_or_else(|| panic!("{text} was accepted"));
            assert!(fault.to_string().starts_with("it is not JSON"), "{text}: {fault}");
        }
    }

    #[test]
    fn no_beginning_of_a_document_passes_for_one() {
        let whole = r#"{"é":[-1.5e+3,true,false,null,"\u00e9\ud83d\ude00\\"],"b":{}}"#.as_bytes();
        let mut tape = Tape::default();
        for end in 0..whole.len() {
            assert!(tape.parse(&whole[..end]).is_err(), "{end}");
        }
        assert!(tape.parse(whole).is_ok());
    }

    #[test]
    fn bottomless_nesting_is_refused() {
        let fault = Tape::of(&"[".repeat(1_000_000)).err().unwrap();
        assert_eq!(fault.to_string(), "it nests more than 128 deep");
    }
}
