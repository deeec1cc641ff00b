//! `dead`.

use serde_json::{Value, json};

use crate::{
    bridges::{bodies, drain},
    server::{Server, run},
};

/// A server whose group `g` has the dead letters a, b and c, each with its body as its error.
pub fn with_dead_letters() -> (Server, Vec<String>) {
    let server = Server::start();
    server.run("group set g --max-retries 0").text();
    let ids =
        server.pipe("send t --lines", b"a\nb\nc\x1b[2J\n").text().lines().map(Into::into).collect();
    run(
        server.command(&["consume", "t", "--group=g", "--idle=0s", "--exec", "cat >&2; false"]),
        b"",
    )
    .text();
    (server, ids)
}

#[test]
fn dead_letters_are_listed_with_their_errors_and_as_text_only() {
    let (server, ids) = with_dead_letters();
    let list = server.run("dead list --group g").text();
    assert!(list.starts_with(&ids[0]) && list.contains(": exit status: 1: a\n"), "{list}");
    assert!(list.contains("c\\u{1b}[2J") && !list.contains('\x1b'));
    server.run("dead list --group other").fails(1, "there is no group other");
}

#[test]
fn redrive_and_drop_take_the_selected_dead_letters_or_else_all() {
    let (server, ids) = with_dead_letters();
    server
        .run(&format!("dead drop --group g --yes --id {} --id NOSUCH", ids[0]))
        .fails(1, "NOSUCH");
    assert_eq!(
        server.run("dead drop --group g --yes --error [2J").text(),
        format!("{} dropped\n", ids[2])
    );
    server.run(&format!("dead redrive --group g --yes --id {}", ids[1])).text();
    assert_eq!(server.run("consume t --group g --idle 0s").text(), "b\n");

    let results = server.run("dead redrive --group g --yes --json").json();
    assert_eq!(results, [json!({"id": ids[0], "topic": "t", "result": "redriven"})]);
    let again = server.run("consume t --group g --idle 0s --json").json().remove(0);
    assert_eq!([&again["id"], &again["attempt"]], [&json!(ids[0]), &json!(2)]);
}

#[test]
fn dead_letters_are_exported_and_sent_back_once() {
    let server = Server::start();
    server.run("group set g --topic t --max-retries 0").text();
    server
        .pipe("send t --tag T --key k --order-key o --dedup-key d --prop a=杭州", b"\xff\0")
        .text();
    server.run("send t plain").text();
    server.run("consume t --group g --idle 200ms --exec false").text();
    let exported = server.run("dead export --group g").text();

    server
        .pipe("dead resend - --yes", format!("{exported}{{\"topic\": \"t\"}}").as_bytes())
        .fails(1, "in message 3 of -");
    let as_saved = format!("\u{feff}{}\r\n", exported.replace('\n', "\r\n"));
    let in_utf_16 = Vec::from_iter(as_saved.encode_utf16().flat_map(u16::to_le_bytes));
    let ids = [as_saved.as_bytes(), &in_utf_16]
        .map(|file| server.pipe("dead resend - --yes", file).text());
    assert_eq!((&ids[0], ids[0].lines().count()), (&ids[1], 2));
    let all = server.run("topic peek t --json").json();
    let essence = |own: &Value| {
        ["body", "body_base64", "tag", "keys", "order_key", "properties"]
            .map(|name| own[name].clone())
    };
    assert_eq!(
        Vec::from_iter(all[2..].iter().map(essence)),
        Vec::from_iter(all[..2].iter().map(essence))
    );

    let mut mended: Value = serde_json::from_str(exported.lines().next().unwrap()).unwrap();
    (mended["body"], mended["body_base64"]) = (json!("mended"), Value::Null);
    server.pipe("dead resend - --yes", mended.to_string().as_bytes()).text();
    assert_eq!(server.run("topic peek t --json").json()[4]["body"], "mended");

    server.pipe("dead resend - --topic other --yes", br#"{"body": "typed by hand"}"#).text();
    assert_eq!(bodies(&drain(&server, "other", "g")), ["typed by hand"]);
}

#[test]
fn a_resend_skips_a_damaged_letter_unless_it_has_been_mended() {
    let server = Server::start();
    let file =
        br#"{"topic": "t", "damaged": true} {"topic": "t", "damaged": true, "body": "mended"}"#;
    let resent = server.pipe("dead resend - --yes", file);
    assert!(resent.stderr.contains("message 1 is damaged"), "{resent:?}");
    assert_eq!(resent.text().lines().count(), 1);
    assert_eq!(server.run("topic peek t").text(), "mended\n");
}
