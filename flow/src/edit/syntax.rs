//! Where the parts of a file are written. An alias is a part like any other here.

use granit_parser::{Event, Parser};

use crate::text::Span;

#[derive(Debug)]
pub(super) struct Part {
    /// Without the space and comments after it. Empty where no value is written.
    pub span: Span,
    pub shape: Shape,
    /// Written in `[ ]` or `{ }`.
    pub is_flow: bool,
    pub members: Vec<Member>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Single,
    List,
    Map,
}

/// An entry of a map, or an item of a list, whose name is its place.
#[derive(Debug)]
pub(super) struct Member {
    pub name: String,
    pub key: Option<Span>,
    pub value: Part,
}

impl Member {
    pub(super) fn span(&self) -> Span {
        self.key.as_ref().unwrap_or(&self.value.span).start..self.value.span.end
    }
}

impl Part {
    /// `text` must have passed [`parse_yaml`](crate::text::parse_yaml), which bounds its depth.
    pub(super) fn of(text: &str) -> Option<Self> {
        let mut open: Vec<(Part, Option<(String, Span)>)> = Vec::new();
        for (event, place) in Parser::new_from_str(text).map_while(Result::ok) {
            let Span { start, end } = place.byte_range().unwrap_or(0..0);
            let written = text.get(start..end).unwrap_or_default().trim_end();
            let part = |shape| Part {
                span: start..start + written.len(),
                shape,
                is_flow: shape != Shape::Single && written.starts_with(['[', '{']),
                members: Vec::new(),
            };
            let mut done = match &event {
                Event::Scalar { .. } | Event::Alias { .. } => part(Shape::Single),
                Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                    let is_map = matches!(event, Event::MappingStart { .. });
                    open.push((part(if is_map { Shape::Map } else { Shape::List }), None));
                    continue;
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                    let (mut whole, _) = open.pop()?;
                    let last = whole.members.last().filter(|_| !whole.is_flow);
                    whole.span.end = last.map_or(start + 1, |last| last.value.span.end);
                    whole
                }
                _ => continue,
            };
            let Some((whole, pending)) = open.last_mut() else { return Some(done) };
            match (whole.shape, pending.take(), &event) {
                (Shape::List, ..) => {
                    let name = whole.members.len().to_string();
                    whole.members.push(Member { name, key: None, value: done });
                }
                (_, Some((name, key)), _) => {
                    let is_omitted = matches!(&event, Event::Scalar { style, .. }
                        if matches!(style, granit_parser::ScalarStyle::Plain { implicit: true, .. }));
                    if is_omitted {
                        let after_colon =
                            key.end + text[key.end..].find(':').map_or(0, |at| at + 1);
                        done.span = after_colon..after_colon;
                    }
                    whole.members.push(Member { name, key: Some(key), value: done });
                }
                (_, None, Event::Scalar { value, .. }) => {
                    *pending = Some((value.to_string(), done.span))
                }
                (_, None, _) => *pending = Some((String::new(), done.span)),
            }
        }
        None
    }

    pub(super) fn member(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name == name)
    }

    pub(super) fn at(&self, path: &[String]) -> Option<&Part> {
        path.iter().try_fold(self, |part, name| Some(&part.member(name)?.value))
    }
}

pub(super) fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |end| end + 1)
}

pub(super) fn line_end(text: &str, at: usize) -> usize {
    text[at..].find(['\r', '\n']).map_or(text.len(), |length| at + length)
}

pub(super) fn column(text: &str, at: usize) -> usize {
    text[line_start(text, at)..at].chars().count()
}
