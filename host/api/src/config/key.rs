//! The definition of a config key.

/// The type of a key's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// Any text.
    String,
    /// `true` or `false`, in any case.
    Boolean,
    /// A whole number.
    Number,
    /// Items separated by commas.
    List,
    /// Text that must not be shown.
    Password,
}

/// One setting. Its definition gives the default and the entry in the config reference.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Key {
    /// The name. One part in angle brackets, such as `<table>`, stands for any text.
    pub name: &'static str,
    /// The type of the value.
    pub kind: Kind,
    /// The value when none is set.
    pub default: Option<&'static str>,
    /// Whether every config must set it.
    pub is_required: bool,
    /// What it does, addressed to the operator.
    pub doc: &'static str,
}

impl Key {
    /// Defines a key with no default.
    pub const fn new(name: &'static str, kind: Kind, doc: &'static str) -> Self {
        Self { name, kind, default: None, is_required: false, doc }
    }

    /// Tells clients that the key must be set. The plugin still has to check that.
    #[must_use]
    pub const fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    /// Gives the key a default.
    #[must_use]
    pub const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    /// If `name` is this key, the text that stands for its placeholder (empty if it has none).
    pub fn capture<'a>(&self, name: &'a str) -> Option<&'a str> {
        let Some((before, after)) = self.around_placeholder() else {
            return (name == self.name).then_some("");
        };
        let captured = name.strip_prefix(before)?.strip_suffix(after)?;
        (!captured.is_empty()).then_some(captured)
    }

    /// The name with `text` in the place of the placeholder.
    pub fn fill(&self, text: &str) -> String {
        match self.around_placeholder() {
            Some((before, after)) => format!("{before}{text}{after}"),
            None => self.name.to_owned(),
        }
    }

    /// The spelling of this key that comes closest to `name`.
    pub(super) fn spelled_like(&self, name: &str) -> String {
        let Some((before, after)) = self.around_placeholder() else {
            return self.name.to_owned();
        };
        let parts: Vec<&str> = name.split('.').collect();
        let end = parts.len().saturating_sub(after.matches('.').count());
        match parts.get(before.matches('.').count()..end) {
            Some(middle) if !middle.is_empty() => self.fill(&middle.join(".")),
            _ => self.name.to_owned(),
        }
    }

    fn around_placeholder(&self) -> Option<(&'static str, &'static str)> {
        let (before, rest) = self.name.split_once('<')?;
        Some((before, rest.split_once('>')?.1))
    }
}
