//! YAML, and so JSON, as a tree of [`Node`]s: aliases and merge keys resolved, within a budget.

use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Parser, ScalarStyle, ScanError};

use super::{Form, Mistake, Node, Span};

const MAX_DEPTH: usize = 64;
/// What aliases may add to a file, with each node counted as [`NODE_WEIGHT`] bytes beside its text.
const ALIAS_BYTES: usize = 16 << 20;
const NODE_WEIGHT: usize = 8;

/// A node with its size and depth once its aliases are written out.
#[derive(Clone)]
struct Measured {
    node: Node,
    weight: usize,
    depth: usize,
}

struct Open {
    start: usize,
    anchor: usize,
    is_map: bool,
    children: Vec<Node>,
    weight: usize,
    depth: usize,
}

/// `aliased` is what aliases have added so far, in this file and those read with it.
pub(crate) fn parse_yaml(source: &str, aliased: &mut usize) -> Result<Node, Mistake> {
    let (mut open, mut anchors) = (Vec::<Open>::new(), HashMap::<usize, Measured>::new());
    let mut root = None;
    for event in Parser::new_from_str(source) {
        let (event, place) = event.map_err(|error| not_yaml(&error, source))?;
        let (span, mut anchor) =
            (place.byte_range().unwrap_or(0..0), event.anchor_id().unwrap_or(0));
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            let tag = place.tag_span().and_then(|tag| tag.byte_range());
            return Err(Mistake::new(
                "YAML reads a value that starts with `!` as a tag, and drops that word",
            )
            .help("put the value in quotes")
            .at(tag.unwrap_or(span)));
        }
        let done = match &event {
            Event::Scalar { value, style, tag, .. } => {
                let is_quoted = !matches!(style, ScalarStyle::Plain { .. }) || tag.is_some();
                let starts_line = || {
                    let before = source.get(..span.start).unwrap_or_default();
                    matches!(before.trim_end_matches([' ', '-']).chars().last(), None | Some('\n'))
                };
                if !is_quoted
                    && let Some(mistake) = unusual_space(value, span.start)
                    && starts_line()
                {
                    return Err(mistake);
                }
                let is_omitted = matches!(style, ScalarStyle::Plain { implicit: true, .. });
                let form = match &**value {
                    _ if is_omitted => Form::Empty,
                    "" | "null" if !is_quoted => Form::Empty,
                    text => Form::Scalar { text: text.into(), is_quoted },
                };
                Measured { node: Node { span, form }, weight: NODE_WEIGHT + value.len(), depth: 0 }
            }
            Event::Alias { anchor_id, .. } => {
                let Some(target) = anchors.get(anchor_id) else {
                    return Err(
                        Mistake::new("this alias is inside the value that it stands for").at(span)
                    );
                };
                *aliased += target.weight;
                if *aliased > ALIAS_BYTES {
                    let message =
                        format!("aliases make this file over {} MiB larger", ALIAS_BYTES >> 20);
                    return Err(Mistake::new(message).at(span));
                }
                target.clone()
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                let is_map = matches!(event, Event::MappingStart { .. });
                let children = Vec::new();
                open.push(Open {
                    start: span.start,
                    anchor,
                    is_map,
                    children,
                    weight: NODE_WEIGHT,
                    depth: 0,
                });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. }
                if let Some(whole) = open.pop() =>
            {
                anchor = whole.anchor;
                whole.close(span.end)?
            }
            _ => continue,
        };
        if open.len() + done.depth > MAX_DEPTH {
            return Err(Mistake::new(format!("this is nested over {MAX_DEPTH} levels deep"))
                .at(done.node.span));
        }
        if anchor != 0 {
            anchors.insert(anchor, done.clone());
        }
        match (open.last_mut(), &root) {
            (Some(parent), _) => parent.add(done),
            // Such as after a closing `---`.
            (None, _) if matches!(done.node.form, Form::Empty) => {}
            (None, None) => root = Some(done.node),
            (None, Some(_)) => {
                return Err(Mistake::new(
                    "a second document starts here, and a file holds one workflow",
                )
                .at(done.node.span));
            }
        }
    }
    Ok(root.unwrap_or(Node { span: 0..0, form: Form::Empty }))
}

impl Open {
    fn add(&mut self, child: Measured) {
        self.weight += child.weight;
        self.depth = self.depth.max(child.depth + 1);
        self.children.push(child.node);
    }

    fn close(self, end: usize) -> Result<Measured, Mistake> {
        let form = if self.is_map {
            Form::Map(entries(self.children)?.into())
        } else {
            Form::List(self.children.into())
        };
        let span: Span = self.start..end.max(self.start);
        Ok(Measured { node: Node { span, form }, weight: self.weight, depth: self.depth })
    }
}

fn entries(children: Vec<Node>) -> Result<Vec<(Node, Node)>, Mistake> {
    let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        let Form::Scalar { text, is_quoted } = &key.form else {
            return Err(Mistake::new(format!(
                "a key must be text, and this is {}",
                key.describe()
            ))
            .help("if this is meant as one value, put it in quotes")
            .at(key.span));
        };
        if !seen.insert(text.clone()) {
            return Err(Mistake::new(format!("`{text}` is given twice")).at(key.span));
        }
        if &**text != "<<" || *is_quoted {
            entries.push((key, value));
        } else if value.items().iter().all(|item| matches!(item.form, Form::Map(_))) {
            merged.extend(value.items().iter().flat_map(Node::entries).cloned());
        } else {
            return Err(
                Mistake::new("`<<` takes keys and values, or a list of such").at(value.span)
            );
        }
    }
    entries.extend(merged.into_iter().filter(|(key, _)| seen.insert(key.key().into())));
    Ok(entries)
}

/// An alias has a name, so a `*` with none after it is meant as text.
fn reserved_start(word: &str) -> Option<char> {
    let is_alias = word.starts_with('*') && word[1..].starts_with(char::is_alphanumeric);
    word.chars().next().filter(|&first| "*@`%".contains(first) && !is_alias)
}

/// Finds a character that only looks like a space, such as the no-break space of text that was copied from a web
/// page, in a place where YAML needs a real one. `line` is the text from the offset `start` of the file.
fn unusual_space(line: &str, start: usize) -> Option<Mistake> {
    let rest = line.trim_start_matches([' ', '-']);
    let after_key = rest.trim_start_matches(|it: char| it.is_alphanumeric() || it == '_');
    let rest = after_key.strip_prefix(':').unwrap_or(rest);
    let space = rest.chars().next().filter(|it| it.is_whitespace() && !it.is_ascii())?;
    let at = start + line.len() - rest.len();
    let message = format!("this looks like a space, but is the character U+{:04X}", space as u32);
    Some(Mistake::new(message).help("replace it with a plain space").at(at..at + space.len_utf8()))
}

fn not_yaml(error: &ScanError, source: &str) -> Mistake {
    let at = source.floor_char_boundary(error.marker().byte_offset().unwrap_or(0));
    let start_of_line = |at: usize| source[..at].rfind('\n').map_or(0, |end| end + 1);
    let start = start_of_line(at);
    // The parser often fails only on the line after such a space.
    for start in [start_of_line(source[..start].trim_ascii_end().len()), start] {
        if let Some(mistake) = unusual_space(&source[start..], start) {
            return mistake;
        }
    }
    let line = source[start..].lines().next().unwrap_or("");
    let mistake = Mistake::new(format!("this is not valid YAML: {}", error.info())).at(at..at);
    if line.trim_start_matches(' ').starts_with('\t') {
        mistake.help("indent with spaces, not tabs")
    } else if let Some(sign) = line.split([' ', '[', ',']).find_map(reserved_start) {
        mistake
            .help(format!("a value that starts with `{sign}` means something to YAML, so quote it"))
    } else if line.contains("${") || line.contains("$[") {
        mistake.help("inside `[ ]` or `{ }`, put a value with `${name}` or `$[...]` in quotes")
    } else if line.matches(": ").count() > 1 {
        mistake.help("put a value that holds `: ` in quotes, or on its own lines after `|`")
    } else {
        mistake
    }
}
