//! The console: one page, with its style and scripts in it. It holds no data, and asks our API for all.

use std::sync::{Arc, LazyLock};

use axum::{
    extract::State,
    http::{StatusCode, header, request::Parts},
    response::{Html, IntoResponse, Response},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::front::Front;

const STYLE: &str = include_str!("../../console/style.css");
const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("../../console/chinese.js"),
    include_str!("../../console/text.js"),
    include_str!("../../console/api.js"),
    include_str!("../../console/widgets.js"),
    include_str!("../../console/messages.js"),
    include_str!("../../console/overview.js"),
    include_str!("../../console/topics.js"),
    include_str!("../../console/groups.js"),
    include_str!("../../console/dead.js"),
    include_str!("../../console/search.js"),
    include_str!("../../console/keys.js"),
    include_str!("../../console/app.js"),
);

/// The page, and a policy under which nothing else runs in it and no other site frames it.
static PAGE: LazyLock<(String, String)> = LazyLock::new(|| {
    let [style, script] = [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    let page = format!(
        "<!doctype html><meta charset=utf-8><meta name=viewport content='width=device-width,initial-scale=1'>\
         <title>Yizhan</title><link rel=icon href=data:,><style>{STYLE}</style><body><script>{SCRIPT}</script>"
    );
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    (page, policy)
});

/// A browser has no key until it has signed in, so it gets the same page with the refusal.
pub(super) async fn page(State(front): State<Arc<Front>>, head: Parts) -> Response {
    let status = match front.asker(&head) {
        Ok(_) => StatusCode::OK,
        Err(problem) if problem.status == StatusCode::UNAUTHORIZED => problem.status,
        Err(problem) => return problem.into_response(),
    };
    let (page, policy) = &*PAGE;
    let headers = [
        (header::CONTENT_SECURITY_POLICY, policy.as_str()),
        (header::CACHE_CONTROL, "no-cache"),
        (header::WWW_AUTHENTICATE, "Bearer"),
    ];
    (status, headers, Html(page.as_str())).into_response()
}
