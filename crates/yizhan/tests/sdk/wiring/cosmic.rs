//! Cosmic's XML, and its list of custom files.

use std::{fs, path::Path};

use yizhan::{
    OrderBy,
    wiring::{Source, Wiring},
};

use super::{clean, files, only_problem, outline};

fn xml(region: &str, queue: &str, class: &str) -> String {
    format!(
        "<root>\n<region name='{region}'>\n<queue name='{queue}'>\n<consumer class='{class}'/></queue></region></root>"
    )
}

fn write(folder: &Path, path: &str, text: &str) {
    fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
    fs::write(folder.join(path), text).unwrap();
}

#[test]
fn a_region_can_repeat_and_lends_its_appid() {
    let text = r#"<root xmlns:xsi="x">
        <region name="fi" appid="gl"><queue name="a" sequential="TRUE"><consumer class="A" concurrency=" 3 "/></queue></region>
        <region name="fi"><queue name="b" appid="ap"><consumer command="tee -a 'a&amp;b'"/></queue><queue name="c"/></region>
    </root>"#;
    let report = clean(&files("q.XML", text));
    let expected = [
        "a of region fi is fi.a, fi.a by handler A",
        "b of region fi is fi.b, fi.b by a command",
        "c of region fi is fi.c",
    ];
    assert_eq!(outline(&report), expected);
    let appids = Vec::from_iter(report.queues.iter().map(|queue| queue.appid.as_deref()));
    assert_eq!(appids, [Some("gl"), Some("ap"), None]);
    let first = &report.queues[0].consumers[0];
    assert_eq!((first.concurrency, first.settings.order), (Some(3), Some(OrderBy::Sequential)));
}

#[test]
fn a_custom_queue_never_replaces_a_standard_one_whichever_is_named_first() {
    let wiring = files("c.xml", &xml("fi", "q", "Thief"));
    let wiring = wiring.standard([Source::text("s.xml", &format!("\n{}", xml("fi", "q", "Own")))]);
    let warning = "c.xml:3: warning: the queue q of region fi is not added, since s.xml:4 declares";
    assert_eq!(
        outline(&only_problem(&wiring, warning)),
        ["q of region fi is fi.q, fi.q by handler Own"]
    );
}

#[test]
fn a_custom_queue_gets_no_consumer_on_a_standard_topic_by_spelling_it_another_way() {
    let wiring = files("c.xml", &xml("fi", "gl.q", "Thief"));
    let report = wiring.standard([Source::text("s.xml", &xml("fi.gl", "q", "Own"))]).check();
    assert_eq!(outline(&report)[1], "gl.q of region fi is fi.gl.q");
}

#[test]
fn two_teams_cannot_declare_one_queue_but_a_copy_of_a_file_does_no_harm() {
    let with = |class| {
        files("a.xml", &xml("fi", "q", "A")).custom([Source::text("b.xml", &xml("fi", "q", class))])
    };
    only_problem(&with("B"), "b.xml:4: error: this consumer and the one at a.xml:4 share");
    assert_eq!(outline(&clean(&with("A"))).len(), 1);
}

#[test]
fn each_mistake_is_named_with_its_line() {
    let within = |inner: &str| format!("<root><region name='r'>\n{inner}</region></root>");
    for (text, problem) in [
        (
            within("<queue name='q' apid='x'/>"),
            "2: warning: apid is not a setting of a queue, and is ignored; the nearest that is known is appid",
        ),
        (within("<queue name='q'><retry/></queue>"), "2: warning: <retry> is not known here"),
        (
            within("<queue name='q'><consumer/></queue>"),
            "2: error: the consumer names nothing to run",
        ),
        (
            within("<queue name='q'><consumer class='C' concurrency='0'/></queue>"),
            "2: error: concurrency: it is 0",
        ),
        (within("<queue name='q' sequential='yes'/>"), "2: error: sequential: write true or false"),
        (within("<queue name='q' name='r'/>"), "2: error: name is given twice"),
        (within("<queue name='凭证'/>"), "2: error: the topic name \"r.凭证\" contains '凭'"),
        (within("<queue appid='gl'/>"), "2: error: the queue has no name"),
        (within("<consumer class='C'/>"), "2: error: <consumer> must lie directly in <queue>"),
        (
            within("<queue name=“q”/>"),
            "2: error: an attribute is not name=\"value\" with straight quotes",
        ),
        (within("<queue name='q'>"), "2: error: ill-formed XML: expected `</queue>`"),
        ("<root>\n<region name='r'>".into(), "2: error: the file ends before </region>"),
        ("<!DOCTYPE r [<!ENTITY e SYSTEM 'f'>]><root/>".into(), "1: error: a DTD is not allowed"),
        ("<project/>".into(), "1: error: the outermost element is <project>"),
        ("<?xml version='1.0' encoding='X'?><root/>".into(), "1: error: the encoding X is unknown"),
    ] {
        only_problem(&files("f.xml", &text), &format!("f.xml:{problem}"));
    }
}

#[test]
fn the_list_takes_dotted_slashed_and_bare_names() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["erkai/a.xml", "erkai/gl/b.xml", "erkai/gl.c.xml", "x/d.xml", "e.xml", "x/f.xml"];
    for (path, name) in paths.iter().zip('a'..) {
        write(folder.path(), path, &xml("r", &name.to_string(), "C"));
    }
    let list = "\u{FEFF}erkai.a.xml\r\n\r\n /erkai/gl/b.xml\u{A0}\n# x.old.xml\nerkai.gl.c.xml\nx\\d.xml, e.xml\nerkai/a.xml\n";
    let list = format!("{list}{}", folder.path().join("x/f.xml").display());
    let report = clean(&Wiring::files().search_in(folder.path()).custom_list(list));
    assert_eq!(String::from_iter(report.queues.iter().map(|queue| &queue.name[..])), "abcdef");

    let listing = |entry| Wiring::files().search_in(folder.path()).custom_list(entry);
    only_problem(&listing("erkai.a"), "mqConfigFiles.config: error: erkai.a does not end in .xml");
    only_problem(&listing("erkai.z.xml"), "mqConfigFiles.config: error: erkai.z.xml is not in /");
}

#[test]
fn two_different_files_that_answer_to_one_name_are_both_named() {
    let folder = tempfile::tempdir().unwrap();
    let [ours, theirs, copy] = ["ours", "theirs", "copy"].map(|name| folder.path().join(name));
    write(&ours, "erkai/q.xml", &xml("r", "a", "C"));
    write(&copy, "erkai/q.xml", &xml("r", "a", "C"));
    write(&theirs, "erkai.q.xml", &xml("r", "b", "C"));
    let listed = Wiring::files().custom_list("erkai.q.xml").search_in(&ours);
    clean(&listed.clone().search_in(copy));

    let error = listed.clone().search_in(&theirs).load().unwrap_err();
    let both = format!("{}/erkai/q.xml and {}/erkai.q.xml", ours.display(), theirs.display());
    assert!(error.message().contains(&both), "{error}");
    let built_in = listed.custom([Source::text("erkai/q.xml", &xml("r", "c", "C"))]);
    assert!(built_in.load().unwrap_err().message().contains("erkai/q.xml (built in) and /"));
}
