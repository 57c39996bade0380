//! Text with `${name}` and `$[time]` in it.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use jiff::ZonedDateTime;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Mistake, time_expression};

/// Text in which `${name}` stands for a value, and `$[...]` for a date or time.
///
/// A `~/` at the start means the home folder. Write `$${` for a literal `${`, and `$$[` for a
/// literal `$[`. Write `${$}` and `${~}` for the characters `$` and `~`.
///
/// If a template is a field of a task type, the names in it are checked when the file is loaded.
#[derive(Debug, Clone, Default, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String", inline)]
pub struct Template(Vec<Part>);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Part {
    Text(String),
    Name(String),
    Time(Template),
    Home,
}

/// The name by which a template asks for the home folder that its `~` stands for.
pub(crate) const HOME: &str = "~";

/// A part of a filled [`Template`], for a caller that must keep values separate from the text
/// around them. If you meet a variant that you do not know, treat it as a [`Value`](Self::Value).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Piece {
    /// Literal text from the workflow file.
    Text(String),
    /// The value of a `${name}`. It can contain anything, so it must never be interpreted as code.
    Value(String),
    /// The result of a `$[...]` whose whole expression is written in the workflow file.
    Time(String),
}

impl Piece {
    /// Returns the piece's text.
    pub fn as_str(&self) -> &str {
        let (Self::Text(text) | Self::Value(text) | Self::Time(text)) = self;
        text
    }
}

/// JSON in which every string is a [`Template`]. A value is filled in within its string, and is
/// never parsed as JSON.
#[derive(Debug, Clone, PartialEq, Eq, JsonSchema)]
#[schemars(inline)]
pub struct JsonTemplate(pub(crate) serde_json::Value);

impl JsonTemplate {
    /// The template that it is, unless it is a list, an object or null.
    pub(crate) fn as_scalar(&self) -> Option<Template> {
        match &self.0 {
            serde_json::Value::String(text) => text.parse().ok(),
            bare if bare.is_number() || bare.is_boolean() => {
                Some(Template::literal(bare.to_string()))
            }
            _ => None,
        }
    }
}

impl<'de> Deserialize<'de> for JsonTemplate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// The type's name makes the file's reader record the spans.
        #[derive(Deserialize)]
        #[serde(rename = "$templates")]
        struct RawText(serde_json::Value);

        fn check(json: &serde_json::Value) -> Result<(), Mistake> {
            match json {
                serde_json::Value::String(text) => text.parse::<Template>().map(drop),
                serde_json::Value::Array(items) => items.iter().try_for_each(check),
                serde_json::Value::Object(fields) => fields.values().try_for_each(check),
                _ => Ok(()),
            }
        }
        let RawText(json) = RawText::deserialize(deserializer)?;
        check(&json).map(|()| Self(json)).map_err(serde::de::Error::custom)
    }
}

/// The longest that a filled template may be.
const MAX_BYTES: usize = 16 << 20;

impl Template {
    /// Creates a template that produces exactly this text.
    pub fn literal(text: impl Into<String>) -> Self {
        Self(vec![Part::Text(text.into())])
    }

    /// Returns the template's text, or `None` if it has anything to fill in.
    pub fn as_literal(&self) -> Option<&str> {
        match self.0.as_slice() {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// Returns the template's pieces with every value left empty. Use this to check its form before
    /// the values are known.
    pub fn outline(&self) -> Vec<Piece> {
        let piece = |part: &Part| match part {
            Part::Text(text) => Piece::Text(text.clone()),
            Part::Time(inner) if inner.as_literal().is_some() => Piece::Time(String::new()),
            _ => Piece::Value(String::new()),
        };
        self.0.iter().map(piece).collect()
    }

    /// The name, if it is one `${name}` and nothing else.
    pub(crate) fn as_one_name(&self) -> Option<&str> {
        if let [Part::Name(name)] = self.0.as_slice() { Some(name) } else { None }
    }

    /// For each of its pieces, the name that it is the value of.
    pub(crate) fn names_of_pieces(&self) -> impl Iterator<Item = Option<&str>> {
        self.0.iter().map(|part| if let Part::Name(name) = part { Some(&**name) } else { None })
    }

    /// Where only a path can stand, a `~` alone is the home folder too.
    pub(crate) fn as_path(&self) -> Cow<'_, Self> {
        match self.as_literal() {
            Some(HOME) => Cow::Owned(Self(vec![Part::Home])),
            _ => Cow::Borrowed(self),
        }
    }

    /// Refuses a time expression that works, and can hardly be what was meant.
    pub(crate) fn check_times(&self) -> Result<(), Mistake> {
        self.0.iter().try_for_each(|part| {
            let Part::Time(inner) = part else { return Ok(()) };
            let text = |piece| if let Piece::Text(text) = piece { text } else { "1".to_owned() };
            time_expression::check_meaning(&String::from_iter(
                inner.outline().into_iter().map(text),
            ))
        })
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for part in &self.0 {
            match part {
                Part::Text(_) | Part::Home => {}
                Part::Name(name) => names.push(name.as_str()),
                Part::Time(inner) => names.extend(inner.names()),
            }
        }
        names
    }

    /// Fills the template. A value is inserted as it is, and never expanded again.
    pub(crate) fn pieces<'v>(
        &self,
        base: &ZonedDateTime,
        value_of: &mut dyn FnMut(&str) -> Result<Cow<'v, str>, Mistake>,
    ) -> Result<Vec<Piece>, Mistake> {
        let (mut pieces, mut length) = (Vec::new(), 0);
        for part in &self.0 {
            let piece = match part {
                Part::Text(text) => Piece::Text(text.clone()),
                Part::Name(name) => Piece::Value(value_of(name)?.into_owned()),
                Part::Home => Piece::Value(value_of(HOME)?.into_owned()),
                Part::Time(inner) => {
                    let time = time_expression::evaluate(&inner.fill(base, value_of)?, base)?;
                    if inner.as_literal().is_some() {
                        Piece::Time(time)
                    } else {
                        Piece::Value(time)
                    }
                }
            };
            length += piece.as_str().len();
            if length > MAX_BYTES {
                return Err(Mistake::new(format!("a value grows past {} MiB", MAX_BYTES >> 20)));
            }
            pieces.push(piece);
        }
        Ok(pieces)
    }

    pub(crate) fn fill<'v>(
        &self,
        base: &ZonedDateTime,
        value_of: &mut dyn FnMut(&str) -> Result<Cow<'v, str>, Mistake>,
    ) -> Result<String, Mistake> {
        Ok(self.pieces(base, value_of)?.iter().map(Piece::as_str).collect())
    }

    fn push_text(&mut self, text: &str) {
        match self.0.last_mut() {
            Some(Part::Text(last)) => last.push_str(text),
            _ if text.is_empty() => {}
            _ => self.0.push(Part::Text(text.to_owned())),
        }
    }
}

/// Whether a parameter, an output or a secret can be called this.
pub(crate) fn is_name(text: &str) -> bool {
    (1..=200).contains(&text.len())
        && text.chars().all(|it| it.is_alphanumeric() || "_-.".contains(it))
}

/// Whether `word` is in the text, and not just as the start of a longer name.
pub(crate) fn has_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(start, _)| {
        !text[start + word.len()..].starts_with(|it: char| it.is_alphanumeric() || it == '_')
    })
}

impl FromStr for Template {
    type Err = Mistake;

    fn from_str(mut rest: &str) -> Result<Self, Mistake> {
        let mut template = Self::default();
        if rest.starts_with("~/") {
            template.0.push(Part::Home);
            rest = &rest[1..];
        }
        while let Some((text, after)) = rest.split_once('$') {
            template.push_text(text);
            rest = if after.starts_with("${") || after.starts_with("$[") {
                template.push_text(&after[..2]);
                &after[2..]
            } else if after.starts_with("{$}") || after.starts_with("{~}") {
                template.push_text(&after[1..2]);
                &after[3..]
            } else if let Some(inside) =
                after.strip_prefix('{').filter(|it| !it.starts_with("setValue("))
            {
                let (name, rest) = split_name(inside)?;
                template.0.push(Part::Name(name.to_owned()));
                rest
            } else if let Some((inside, rest)) = split_time(after) {
                let inner: Self = inside.parse()?;
                inner.as_literal().map_or(Ok(()), time_expression::check)?;
                template.0.push(Part::Time(inner));
                rest
            } else {
                template.push_text("$");
                after
            };
        }
        template.push_text(rest);
        Ok(template)
    }
}

fn split_name(text: &str) -> Result<(&str, &str), Mistake> {
    match text.split_once('}') {
        Some((name, rest)) if is_name(name.trim()) => Ok((name.trim(), rest)),
        Some((other, _)) => Err(Mistake::new(format!("`${{{other}}}` does not hold a name"))),
        None => Err(Mistake::new("a `${` is never closed")),
    }
    .map_err(|mistake| mistake.help("write `$${` for a plain `${`"))
}

/// Splits off a time expression. One that does not start with a letter, such as the JSON path
/// `$[0]`, is plain text.
fn split_time(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('[')?;
    let end = inside.find(['[', ']']).filter(|&end| inside[end..].starts_with(']'))?;
    let start = inside.trim_start();
    (start.starts_with(|it: char| it.is_ascii_alphabetic() || it == '\'')
        || start.starts_with("${"))
    .then(|| (&inside[..end], &inside[end + 1..]))
}

/// The type's name makes the file's reader record the span.
#[derive(Serialize, Deserialize)]
#[serde(rename = "$template")]
struct RawText(String);

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(place, part)| match part {
            Part::Text(text) => {
                let mut text = text.replace("${", "$${").replace("$[", "$$[");
                if place == 0 && text.starts_with("~/") {
                    text.replace_range(..1, "${~}");
                }
                if place + 1 < self.0.len() && text.ends_with('$') {
                    let signs = text.len() - text.trim_end_matches('$').len();
                    text.replace_range(text.len() - signs.., &"${$}".repeat(signs));
                }
                f.write_str(&text)
            }
            Part::Home => f.write_str(HOME),
            Part::Name(name) => write!(f, "${{{name}}}"),
            Part::Time(inner) => {
                // A time expression cannot start with a plain `$` or `~`.
                let mut inner = inner.to_string();
                let start = inner.len() - inner.trim_start().len();
                match inner.as_bytes()[start..] {
                    [b'$', b'{', ..] => {}
                    [b'$', b'$', b'{', ..] => inner.replace_range(start..start + 2, "${$}"),
                    [b'$', ..] => inner.replace_range(start..=start, "${$}"),
                    [b'~', ..] => inner.replace_range(start..=start, "${~}"),
                    _ => {}
                }
                write!(f, "$[{inner}]")
            }
        })
    }
}

impl Serialize for Template {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        RawText::deserialize(deserializer)?.0.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(text: &str) -> Result<String, Mistake> {
        let base = "2022-08-26T00:00[UTC]".parse().unwrap();
        let values = [("n", "2"), ("größe", "XL"), ("raw", "${n} $[yyyy]")];
        let mut value_of =
            |name: &str| Ok(values.iter().find(|(it, _)| *it == name).unwrap().1.into());
        text.parse::<Template>()?.fill(&base, &mut value_of)
    }

    #[test]
    fn names_and_times_are_filled_once_and_the_rest_stays() {
        for (text, expected) in [
            ("a${n}b ${ größe }", "a2b XL"),
            ("${raw}", "${n} $[yyyy]"),
            ("$[yyyyMMdd-${n}]", "20220824"),
            ("$${n} $$[yyyy] $$${n}", "${n} $[yyyy] $${n}"),
            ("$5 $$ $HOME $", "$5 $$ $HOME $"),
            ("$[0] $[1] $[3] $[10] $[1+2] $[*] $[yyyy", "$[0] $[1] $[3] $[10] $[1+2] $[*] $[yyyy"),
            ("${setValue(a=${n})}", "${setValue(a=2)}"),
        ] {
            assert_eq!(fill(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn what_is_no_name_says_how_to_write_it_plainly() {
        for text in ["${HOME:-/}", "${", "${}"] {
            assert!(fill(text).unwrap_err().to_string().contains("write `$${`"), "{text}");
        }
    }
}
