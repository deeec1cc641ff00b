//! Kingdee Cosmic's files: `<root><region><queue><consumer>`, and the list of the custom ones.

pub(super) mod list;

use encoding_rs::{Encoding, UTF_8};
use quick_xml::{
    Reader, XmlVersion,
    events::{BytesStart, Event},
};

use super::{
    Place, Problem,
    entry::{Entry, Value},
    problem::{Problems, excerpt},
    source::Text,
};
use crate::consumer::with_causes;

/// Each lies directly in the one before.
const ELEMENTS: [&str; 4] = ["root", "region", "queue", "consumer"];

/// The elements that are open, and what they have given so far.
struct Walk<'a> {
    text: &'a Text,
    problems: &'a mut Problems,
    /// How many of `ELEMENTS` are open, and within the last of them, how many others.
    depth: usize,
    skipping: usize,
    /// What a region gives to its queues, under their name for it.
    region: Vec<(&'static str, Value)>,
    queues: Vec<Entry>,
}

pub(super) fn read(
    file: Place,
    bytes: &[u8],
    problems: &mut Problems,
) -> Result<Vec<Entry>, Problem> {
    let text = &Text::new(file.clone(), bytes, declared_encoding(&file, bytes)?);
    let mut reader = Reader::from_str(&text.text);
    reader.config_mut().expand_empty_elements = true;
    let mut walk = Walk { text, problems, depth: 0, skipping: 0, region: vec![], queues: vec![] };
    let mut is_empty = true;
    loop {
        let start = reader.buffer_position() as usize;
        let event = reader.read_event().map_err(|cause| {
            text.place_of(reader.error_position() as usize).error(with_causes(&cause))
        })?;
        match event {
            Event::Start(element) => {
                is_empty = false;
                walk.open(&element, start)?;
            }
            Event::End(_) if walk.skipping > 0 => walk.skipping -= 1,
            Event::End(_) => walk.depth -= 1,
            Event::Text(stray) if walk.skipping == 0 && !stray.trim().is_empty() => {
                let place = text.place_of(start + stray.len() - stray.trim_start().len());
                walk.problems.add(place.warning("text outside the attributes is ignored"));
            }
            Event::DocType(_) => {
                return Err(text.place_of(start).error("a DTD is not allowed; remove the DOCTYPE"));
            }
            Event::Eof if is_empty => return Err(file.error("it has no <root> element")),
            Event::Eof if walk.depth > 0 => {
                let message =
                    format!("the file ends before </{}>; is it whole?", ELEMENTS[walk.depth - 1]);
                return Err(text.place_of(start).error(message));
            }
            Event::Eof => return Ok(walk.queues),
            _ => {}
        }
    }
}

fn declared_encoding(file: &Place, bytes: &[u8]) -> Result<&'static Encoding, Problem> {
    let Ok(Event::Decl(declaration)) = Reader::from_reader(bytes.trim_ascii_start()).read_event()
    else {
        return Ok(UTF_8);
    };
    let Some(Ok(label)) = declaration.encoding() else { return Ok(UTF_8) };
    let unknown = || format!("the encoding {} is unknown; save it as UTF-8", excerpt(&label));
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    declaration.encoder().map(Encoding::output_encoding).ok_or_else(|| file.at(1).error(unknown()))
}

impl Walk<'_> {
    fn open(&mut self, element: &BytesStart, start: usize) -> Result<(), Problem> {
        let (name, place) = (element.local_name().into_inner(), self.text.place_of(start));
        let level = ELEMENTS.iter().position(|known| known.eq_ignore_ascii_case(name));
        if self.skipping > 0 || level != Some(self.depth) {
            self.skipping += 1;
            return self.skip(&excerpt(name), level, &place);
        }
        self.depth += 1;
        let values = attributes(element, &place)?;
        match ELEMENTS[self.depth - 1] {
            "region" => self.open_region(values, &place),
            "queue" => {
                let mut queue = self.entry(values, place);
                for (name, value) in &self.region {
                    if !queue.has(name) {
                        queue.set(name, value.clone(), self.problems);
                    }
                }
                self.queues.push(queue);
            }
            "consumer" => {
                let consumer = self.entry(values, place);
                self.queues.last_mut().expect("a queue is open").consumers.push(consumer);
            }
            _ => {}
        }
        Ok(())
    }

    /// To pass over a queue or a consumer with only a warning would leave messages unhandled.
    fn skip(&mut self, name: &str, level: Option<usize>, place: &Place) -> Result<(), Problem> {
        self.problems.add(match level {
            _ if self.depth == 0 => {
                return Err(
                    place.error(format_args!("the outermost element is <{name}>, not <root>"))
                );
            }
            Some(level @ 1..) => {
                place.error(format_args!("<{name}> must lie directly in <{}>", ELEMENTS[level - 1]))
            }
            _ if self.skipping > 1 => return Ok(()),
            _ => place.warning(format_args!("<{name}> is not known here, and is ignored")),
        });
        Ok(())
    }

    fn open_region(&mut self, values: Vec<Value>, place: &Place) {
        self.region.clear();
        for value in values.into_iter().filter(|value| !value.text.trim().is_empty()) {
            let name = match value.name.to_ascii_lowercase().as_str() {
                "name" => "region",
                "appid" => "appid",
                _ => {
                    value.ignore("region", &["name", "appid"], self.problems);
                    continue;
                }
            };
            // Each of its queues gets a copy.
            if let Err(refusal) = yizhan_core::limits::CLIENT_NAME.check(value.text.len()) {
                return self.problems.add(place.error(refusal.message()));
            }
            if self.region.iter().any(|(given, _)| *given == name) {
                return self
                    .problems
                    .add(place.error(format_args!("{} is given twice; keep one", value.name)));
            }
            self.region.push((name, value));
        }
        if self.region.iter().all(|(name, _)| *name != "region") {
            self.problems.add(place.error("the region has no name; give it one"));
        }
    }

    fn entry(&mut self, values: Vec<Value>, place: Place) -> Entry {
        let mut entry = Entry::new(place);
        values.into_iter().for_each(|value| entry.set(&value.name.clone(), value, self.problems));
        entry
    }
}

fn attributes(element: &BytesStart, place: &Place) -> Result<Vec<Value>, Problem> {
    let mut values = Vec::new();
    let malformed = |cause: &dyn std::fmt::Display| {
        place
            .error(format_args!("an attribute is not name=\"value\" with straight quotes: {cause}"))
    };
    // An entry finds a repeated one itself.
    for attribute in element.attributes().with_checks(false) {
        let attribute = attribute.map_err(|cause| malformed(&cause))?;
        let name = attribute.key.into_inner();
        let text = attribute.normalized_value(XmlVersion::Implicit1_0).map_err(|_| {
            place.error(format_args!("{} has a stray &; write &amp;", excerpt(name)))
        })?;
        if !name.starts_with("xmlns") && !name.starts_with("xsi:") {
            values.push(Value {
                name: name.to_owned(),
                text: text.into_owned(),
                place: place.clone(),
            });
        }
    }
    Ok(values)
}
