//! Reads YAML as Spring does: each document becomes a list of dotted paths. Every value stays
//! text, so that a name such as `007` or `no` is not mistaken for something else.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    rc::Rc,
};

use saphyr_parser::{Event, Parser, ScalarStyle};

use super::profiles::Document;
use crate::wiring::{Problem, entry::Value, settings::canonical, source::Text};

const DEPTH: usize = 64;

/// Aliases and long paths may make a file this many times as large, with a floor and a ceiling.
const GROWTH: usize = 64;
const ROOM: RangeInclusive<usize> = (4 << 20)..=(256 << 20);
const NODE_BYTES: usize = 64;

#[derive(Default)]
struct Node {
    /// A scalar's text, or `None` for a mapping or a list.
    text: Option<String>,
    /// Each with its key, or its index in brackets, and its line.
    children: Vec<(Rc<str>, usize, Rc<Node>)>,
    height: usize,
}

/// A mapping or a list that has not ended.
struct Open {
    node: Node,
    is_list: bool,
    anchor: usize,
    line: usize,
    key: Option<(Rc<str>, usize)>,
}

struct Reader<'a> {
    text: &'a Text,
    room: usize,
}

pub(super) fn read(text: &Text) -> Result<Vec<Document>, Problem> {
    let room = (text.text.len() * GROWTH).clamp(*ROOM.start(), *ROOM.end());
    let (mut reader, lenient) = (Reader { text, room }, as_built(&text.text));
    let (mut open, mut anchors, mut documents) = (Vec::<Open>::new(), BTreeMap::new(), Vec::new());
    for event in Parser::new_from_str(&lenient) {
        let (event, span) = event.map_err(|cause| {
            let is_colon = cause.info().starts_with("mapping values are not allowed");
            let hint = if is_colon {
                "; check the indentation, and for a space after each colon above"
            } else {
                ""
            };
            text.file.at(cause.marker().line()).error(format_args!("{}{hint}", cause.info()))
        })?;
        let line = span.start.line();
        let too_deep =
            |line| text.file.at(line).error(format_args!("it is nested over {DEPTH} deep"));
        let (node, anchor, line) = match event {
            Event::MappingStart(..) | Event::SequenceStart(..) if open.len() > DEPTH => {
                return Err(too_deep(line));
            }
            Event::MappingStart(anchor, _) | Event::SequenceStart(anchor, _) => {
                let is_list = matches!(event, Event::SequenceStart(..));
                open.push(Open { node: Node::default(), is_list, anchor, line, key: None });
                continue;
            }
            Event::MappingEnd | Event::SequenceEnd => {
                let Some(Open { node, anchor, line, .. }) = open.pop() else { continue };
                (Rc::new(reader.merge(node, line)?), anchor, line)
            }
            Event::Scalar(scalar, style, anchor, _) => {
                let is_null = style == ScalarStyle::Plain && matches!(&*scalar, "~" | "null");
                let text = Some(if is_null { String::new() } else { scalar.into_owned() });
                (Rc::new(Node { text, ..Node::default() }), anchor, line)
            }
            Event::Alias(anchor) => {
                let circular = || text.file.at(line).error("an alias lies inside what it names");
                (anchors.get(&anchor).cloned().ok_or_else(circular)?, 0, line)
            }
            _ => continue,
        };
        reader.spend(node.text.as_ref().map_or(0, String::len), line)?;
        if node.height + open.len() > DEPTH {
            return Err(too_deep(line));
        }
        anchors.extend((anchor != 0).then(|| (anchor, node.clone())));
        match open.last_mut() {
            Some(parent) => parent.add(node, line),
            None => {
                let mut document = Vec::new();
                reader.flatten(&node, "", &mut document)?;
                documents.push(document);
            }
        }
    }
    Ok(documents)
}

/// Maven fills in `@name@` before Spring sees it, and YAML lets no value start so. A file that is
/// indented with tabs alone can mean only one thing, though YAML forbids that too.
fn as_built(text: &str) -> String {
    let is_content = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    let indented_with = |c| text.lines().filter(is_content).any(|line| line.starts_with(c));
    let only_tabs = indented_with('\t') && !indented_with(' ');
    let mut built = String::with_capacity(text.len());
    for line in text.lines() {
        let body = if only_tabs { line.trim_start_matches('\t') } else { line };
        built.extend(std::iter::repeat_n("  ", line.len() - body.len()));
        let value = body.split_once(": ").map(|(_, value)| value);
        let value = value.or(body.trim_start().strip_prefix("- ")).unwrap_or_default().trim_start();
        match value.strip_prefix('@').and_then(|rest| rest.split(" #").next()) {
            Some(rest) if rest.contains('@') => {
                let quoted = rest.trim_end().replace('\'', "''");
                built.extend([&body[..body.len() - value.len()], "'@", &quoted, "'"]);
            }
            _ => built.push_str(body),
        }
        built.push('\n');
    }
    built
}

impl Open {
    fn add(&mut self, child: Rc<Node>, line: usize) {
        let index = self.is_list.then(|| (format!("[{}]", self.node.children.len()).into(), line));
        match index.or(self.key.take()) {
            Some((key, line)) => {
                self.node.height = self.node.height.max(child.height + 1);
                self.node.children.push((key, line, child));
            }
            None => self.key = Some((child.text.as_deref().unwrap_or_default().into(), line)),
        }
    }
}

impl Reader<'_> {
    /// Replaces `<<` with the keys that it brings and the mapping lacks.
    fn merge(&mut self, mut node: Node, line: usize) -> Result<Node, Problem> {
        let merged = Vec::from_iter(node.children.extract_if(.., |(key, ..)| &**key == "<<"));
        if merged.is_empty() {
            return Ok(node);
        }
        let keys = node.children.iter().map(|(key, ..)| canonical(key));
        let mut keys = BTreeSet::from_iter(keys);
        for (.., source) in &merged {
            let is_list = source.children.first().is_some_and(|(key, ..)| &**key == "[0]");
            let listed = source.children.iter().map(|(.., mapping)| mapping).filter(|_| is_list);
            for mapping in listed.chain((!is_list).then_some(source)) {
                self.spend(0, line)?;
                for child in &mapping.children {
                    self.spend(child.0.len(), line)?;
                    if keys.insert(canonical(&child.0)) {
                        node.children.push(child.clone());
                    }
                }
            }
        }
        Ok(node)
    }

    fn flatten(
        &mut self,
        node: &Node,
        prefix: &str,
        document: &mut Document,
    ) -> Result<(), Problem> {
        for (key, line, child) in &node.children {
            let length = prefix.len() + key.len() + child.text.as_ref().map_or(0, String::len);
            self.spend(length, *line)?;
            let (name, place) = (format!("{prefix}{key}"), self.text.file.at(*line));
            match &child.text {
                Some(text) => document.push(Value { name, text: text.clone(), place }),
                None => self.flatten(child, &(name + "."), document)?,
            }
        }
        Ok(())
    }

    fn spend(&mut self, bytes: usize, line: usize) -> Result<(), Problem> {
        let refusal = || {
            let advice = "use fewer aliases, or split it";
            self.text.file.at(line).error(format_args!("the file expands past its limit; {advice}"))
        };
        self.room = self.room.checked_sub(NODE_BYTES + bytes).ok_or_else(refusal)?;
        Ok(())
    }
}
