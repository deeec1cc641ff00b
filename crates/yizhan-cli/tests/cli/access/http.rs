//! Our HTTP API, and EZVIZ's.

use serde_json::json;

use super::{OTHER, ROOT, Shop};
use crate::{callers::Http, ezviz::App};

#[test]
fn each_call_of_our_api_needs_a_key_with_the_right() {
    let shop = Shop::open();
    let body_for = |path: &str| match path.rsplit('/').next().unwrap() {
        "messages" => json!({ "messages": [{ "body": "x" }] }),
        "receive" => json!({ "topic": "t" }),
        "settle" => json!({ "settlements": [{ "receipt": shop.receipt, "outcome": "ack" }] }),
        "cancel" => json!({ "all": true }),
        "reschedule" => json!({ "id": shop.timer, "delay_ms": 0 }),
        "decide" => json!({ "id": shop.half, "commit": true }),
        "rewind" => json!({ "topic": "t", "to": "end" }),
        "redrive" | "drop" => json!({ "letters": [{ "topic": "t", "sequence": 0 }] }),
        "keys" => json!({ "name": "new" }),
        _ => json!({}),
    };
    let paths = shop.root.json("GET /openapi.json", "")["paths"].take();
    let calls = paths.as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| (method.to_uppercase(), path))
    });
    let mut calls = Vec::from_iter(calls);
    calls.sort_by_key(|(method, _)| (method != "GET", method == "DELETE"));
    assert!(calls.len() >= 30);
    shop.check(|key| {
        let (caller, is_own) = (Http::to(&shop.server.address, key), |path: &str| {
            key == OTHER && ["/v1/tokens", "/v1/status"].contains(&path)
        });
        let each = calls.iter().filter(|(_, path)| !is_own(path)).map(|(method, path)| {
            let filled =
                path.replace("{topic}", "t").replace("{group}", "g").replace("{name}", "other");
            let response = caller.ask(&format!("{method} {filled}?q=k"), body_for(path));
            (
                format!("{method} {path}"),
                [401, 403].contains(&response.status) || response.text.contains(r#""items":[]"#),
            )
        });
        let described = (key != OTHER)
            .then(|| ("/openapi.json".into(), caller.ask("GET /openapi.json", "").status == 401));
        each.chain(described).collect()
    });
    assert_eq!(Http::to(&shop.server.address, None).ask("GET /rocketmq/nsaddr", "").status, 200);
}

#[test]
fn each_ezviz_call_needs_a_token_with_the_right() {
    let shop = Shop::open();
    let root = App::of(&shop.server, ROOT.unwrap()).unwrap();
    let theirs = format!(
        "consumerId={}",
        root.call("mq/v1/consumer/g", "").unwrap()["consumerId"].as_str().unwrap()
    );
    shop.check(|key| {
        let mut app = App::of(&shop.server, ROOT.unwrap()).unwrap();
        // With no token of its own, it tries one for the right key that is signed with something else.
        let forged = format!("{}.x", root.token.rsplit_once('.').unwrap().0);
        app.token =
            key.and_then(|key| App::of(&shop.server, key).ok()).map_or(forged, |own| own.token);
        let paths = [
            "v1/consumer/new",
            "v2/consumer/g",
            "v1/consumer/messages",
            "v2/consumer/messages",
            "v1/consumer/offsets",
        ];
        paths
            .map(|path| (path.to_owned(), app.call(&format!("mq/{path}"), &theirs).is_err()))
            .into()
    });
}
