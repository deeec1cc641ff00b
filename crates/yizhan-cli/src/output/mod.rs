//! How things are printed: data on standard output, and notes on standard error.

mod prose;

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::LazyLock,
};

use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
pub use prose::{describe_failures, describe_message, print_unreleased};
use serde::Serialize;

pub fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}

pub fn print_json<T: Serialize>(values: impl IntoIterator<Item = T>) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    values.into_iter().try_for_each(|value| json_line(&mut out, &value))?;
    out.flush()
}

pub fn print_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    print_line(table(header, rows))
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn print_line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// Says something to the person, on standard error. A refusal can quote another client, so it is escaped.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", inert_lines(&text.to_string()));
}

/// Other people's text on one line, with nothing in it that a terminal would obey.
pub fn inert(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

/// The same, but with its tabs and the ends of its lines.
fn inert_lines(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for piece in text.split_inclusive(['\n', '\t']) {
        let content = piece.trim_end_matches(['\n', '\t']);
        safe.extend([inert(content).as_str(), &piece[content.len()..]]);
    }
    safe
}

/// Appends a body and a newline. On a terminal it is escaped, but for its tabs and the ends of its lines.
pub fn body_line(out: &mut impl Write, body: &[u8]) -> io::Result<()> {
    static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());
    if *IS_TERMINAL {
        out.write_all(inert_lines(&String::from_utf8_lossy(body)).as_bytes())?;
    } else {
        out.write_all(body)?;
    }
    out.write_all(b"\n")
}

/// A running count on standard error, shown if that is a terminal that the data is not going to.
pub fn progress(verb: &'static str) -> ProgressBar {
    if io::stdout().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{spinner} {human_pos} {msg} in {elapsed}");
    ProgressBar::no_length()
        .with_style(style.expect("the template is valid"))
        .with_message(verb)
        .with_finish(indicatif::ProgressFinish::AndClear)
}

/// A spinner on standard error, if that is a terminal, for work whose length is not known.
pub fn busy(doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg}, for {elapsed}");
    let spinner = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
    spinner.enable_steady_tick(std::time::Duration::from_millis(100));
    spinner.with_message(doing).with_finish(indicatif::ProgressFinish::AndClear)
}

/// Reports that a topic or a group is gone.
pub fn deleted(name: &str, json: bool) -> io::Result<()> {
    if json {
        return print_json([serde_json::json!({ "name": name, "deleted": true })]);
    }
    note(format_args!("deleted {name}"));
    Ok(())
}
