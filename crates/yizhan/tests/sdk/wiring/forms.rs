//! A file as people really save it declares just what a clean one does.

use encoding_rs::GBK;
use yizhan::wiring::{Source, Wiring};

use super::{clean, only_problem};

const SAMPLES: [(&str, &str, &str); 4] = [
    (
        "f.xml",
        "<!-- 备注 -->",
        include_str!("../../../../../examples/cosmic/erkai/custommqconfig.xml"),
    ),
    ("f.yml", "# 备注", include_str!("../../../../../examples/aliyun_ons/application.yml")),
    ("f.toml", "# 备注", include_str!("../../../../../examples/ezviz/wiring.toml")),
    ("f.properties", "# 备注", "aliyun.queue.a.topic = t\n  aliyun.queue.a.groupId = G\n"),
];

/// All that is declared, but for the lines that it is on.
#[track_caller]
fn declared(name: &str, bytes: &[u8]) -> String {
    let report = clean(&Wiring::files().custom([Source::bytes(name, bytes)]));
    let shown =
        format!("{:#?} {:?}", report.queues, report.broker.secret_key.as_ref().map(|s| s.expose()));
    let is_line = |line: &&str| line.trim().trim_end_matches(',').parse::<u32>().is_ok();
    let mut lines = shown.lines().peekable();
    let mut kept = String::new();
    while let Some(line) = lines.next() {
        kept += line;
        lines.next_if(|next| line.contains("line: Some(") && is_line(next));
    }
    kept
}

fn each_line(text: &str, change: impl Fn(&str) -> String) -> String {
    text.lines().map(|line| change(line) + "\n").collect()
}

fn indented(text: &str, unit: &str) -> String {
    each_line(text, |line| {
        unit.repeat((line.len() - line.trim_start().len()) / 2) + line.trim_start()
    })
}

fn utf_16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{FEFF}{text}").encode_utf16().flat_map(unit).collect()
}

#[test]
fn each_sample_in_each_form_declares_the_same() {
    for (name, comment, text) in SAMPLES {
        let commented = each_line(text, |line| format!("{line}\n{comment}"));
        let windows = commented.replace('\n', "\r\n");
        let forms: [(&str, Vec<u8>); 14] = [
            ("a BOM", format!("\u{FEFF}{text}").into()),
            ("CRLF", windows.clone().into()),
            ("CR", text.replace('\n', "\r").into()),
            ("comments", commented.clone().into()),
            ("GBK", GBK.encode(&windows.replace("UTF-8", "GBK")).0.into()),
            ("undeclared GBK", GBK.encode(&commented).0.into()),
            ("UTF-16LE", utf_16(&windows, u16::to_le_bytes)),
            ("UTF-16BE", utf_16(&windows.replace("UTF-8", "UTF-16"), u16::to_be_bytes)),
            (
                "no-break spaces",
                each_line(text, |line| format!("{line}  ")).replace(' ', "\u{A0}").into(),
            ),
            (
                "odd indentation",
                each_line(&indented(text, "     "), |line| format!("   {line}")).into(),
            ),
            ("tabs", indented(text, "\t").into()),
            ("ideographic spaces", indented(text, "\u{3000}").into()),
            ("blank lines", each_line(text, |line| format!("\n \n{line}")).into()),
            ("no last newline", text.trim_end().into()),
        ];
        let expected = declared(name, text.as_bytes());
        for (form, bytes) in forms {
            println!("{name} with {form}");
            assert_eq!(declared(name, &bytes), expected);
        }
    }
}

#[test]
fn chinese_in_a_value_is_read_as_declared_and_refused_if_it_cannot_be() {
    let xml = "<root><region name='r'><queue name='q'><consumer class='C' tags='付款'/></queue></region></root>";
    let declaring = format!("<?xml version='1.0' encoding='gb2312'?>\n{xml}");
    let expected = declared("f.xml", xml.as_bytes());
    assert_eq!(declared("f.xml", &GBK.encode(&declaring).0), expected);
    let as_text = clean(&Wiring::files().custom([Source::text("f.xml", &declaring)]));
    assert_eq!(as_text.queues[0].consumers[0].filter.as_ref().unwrap().as_str(), "付款");

    let yaml = "aliyun.queue.q: {topic: t, groupId: G, tags: 付款}";
    for (name, text, tags) in [("f.xml", xml, "tags"), ("f.yml", yaml, "aliyun.queue.q.tags")] {
        let undeclared = Wiring::files().custom([Source::bytes(name, &GBK.encode(text).0)]);
        only_problem(
            &undeclared,
            &format!("{name}:1: error: {tags} has bytes that are not in the"),
        );
    }
}

#[test]
fn no_mangling_of_a_sample_makes_a_reader_panic() {
    let mut random = fastrand::Rng::with_seed(18);
    let pieces = [
        "<", ">", "/", "&a", "*a", "${", "}", ":", "\n", "- ", "[", "'", "\\", "队", "=", "<<: ",
        ".",
    ];
    let mut refused = 0;
    for (name, _, text) in SAMPLES.iter().cycle().take(4000) {
        let mut bytes = text.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..=bytes.len());
            let end = bytes.len().min(at + random.usize(..6));
            bytes.splice(at..end, random.choice(pieces).unwrap().bytes());
        }
        refused +=
            usize::from(Wiring::files().custom([Source::bytes(*name, &bytes)]).load().is_err());
    }
    assert!((1000..4000).contains(&refused), "{refused}");
}
