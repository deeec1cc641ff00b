//! A table of JSON calls, from which come both the routes and their OpenAPI description.

use std::{fmt::Display, sync::Arc};

use axum::{
    Router,
    extract::{FromRequestParts, RawPathParams, Request, State},
    http::{Method, header, request::Parts},
    response::{IntoResponse, Response},
    routing::{MethodFilter, get, on},
};
use bytes::Bytes;
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use yizhan_core::{Error, Result, keeping};

use super::{
    Problem, body,
    front::{Asker, Front},
    problem,
};
use crate::{caller::Caller, flow::Claim};

const JSON: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

/// No parameters, no body, or nothing to tell.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Nothing {}

/// A request's body.
pub(super) trait Input: DeserializeOwned + JsonSchema + Send {
    const MOST_BYTES: usize = 1 << 20;
}

impl Input for Nothing {}

pub(super) struct Api {
    router: Router<Arc<Front>>,
    paths: Value,
    inputs: SchemaGenerator,
    outputs: SchemaGenerator,
}

impl Api {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|own| own.definitions_path = "/components/schemas".into());
        let inputs = settings.clone().with(|own| own.inline_subschemas = true).into_generator();
        Self {
            router: Router::new(),
            paths: json!({}),
            inputs,
            outputs: settings.for_serialize().into_generator(),
        }
    }

    /// Adds a call such as `GET /v1/topics`. `P` has the parameters of both its path and its query.
    pub fn call<P, B, T, F>(
        mut self,
        line: &str,
        summary: &str,
        handler: fn(Asker, P, B) -> F,
    ) -> Self
    where
        P: DeserializeOwned + JsonSchema + Send + 'static,
        B: Input + 'static,
        T: Serialize + JsonSchema + Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (method, path) = line.split_once(' ').expect("a call has a method and a path");
        self.paths[path][method.to_lowercase()] = self.describe::<P, B, T>(path, summary);
        let handle = async move |State(front): State<Arc<Front>>, request: Request| {
            let ((mut head, body), mut claim) =
                (request.into_parts(), front.station.budget.claim());
            let (asker, parameters) = (front.asker(&head)?, parameters(&mut head).await?);
            let input = body::parse(&body::read(body, B::MOST_BYTES, &mut claim).await?)?;
            // A long poll would keep the rest all that time.
            let caller = { head }.extensions.remove::<Arc<Caller>>();
            let output = handler(asker, parameters, input).await?;
            // Most of a receive's time goes on escaping bodies, which this does many bytes at once.
            respond(sonic_rs::to_vec(&output), output, claim, caller.as_ref())
        };
        let method = method.parse::<Method>().ok().and_then(|own| MethodFilter::try_from(own).ok());
        self.router = self.router.route(path, on(method.expect("it is a method"), handle));
        self
    }

    fn describe<P: JsonSchema, B: JsonSchema, T: JsonSchema>(
        &mut self,
        path: &str,
        summary: &str,
    ) -> Value {
        let fields = P::json_schema(&mut self.inputs).to_value();
        let is_required = |name: &String| {
            fields["required"].as_array().is_some_and(|all| all.contains(&json!(name)))
        };
        let parameters = fields["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
            let (place, mut schema) = (if path.contains(&format!("{{{name}}}")) { "path" } else { "query" }, schema.clone());
            // A parameter is left out, and is never null.
            if let Some(kind) = schema["type"].get(0).cloned() {
                schema["type"] = kind;
            }
            json!({ "name": name, "in": place, "required": is_required(name), "schema": schema })
        });
        let (output, failure) =
            (self.outputs.subschema_for::<T>(), self.outputs.subschema_for::<problem::Described>());
        let mut operation = json!({
            "summary": summary,
            "parameters": Vec::from_iter(parameters),
            "responses": {
                "200": { "description": "It was done.", "content": { "application/json": { "schema": output } } },
                "default": { "description": "It failed.", "content": { problem::MEDIA_TYPE: { "schema": failure } } },
            },
        });
        if B::schema_id() != Nothing::schema_id() {
            let input = B::json_schema(&mut self.inputs);
            let is_required = input.get("required").is_some();
            operation["requestBody"] = json!({ "required": is_required, "content": { "application/json": { "schema": input } } });
        }
        operation
    }

    pub fn finish(mut self) -> Router<Arc<Front>> {
        let scheme = |name| json!({ "type": "http", "scheme": name });
        let description = json!({
            "openapi": "3.1.0",
            "info": { "title": "Yizhan", "version": env!("CARGO_PKG_VERSION") },
            "servers": [{ "url": "." }],
            "paths": self.paths,
            "security": [{ "key": [] }, { "token": [] }, {}],
            "components": {
                "schemas": self.outputs.take_definitions(true),
                "securitySchemes": { "key": scheme("basic"), "token": scheme("bearer") },
            },
        });
        let description = Bytes::from(description.to_string());
        let describe = async move |State(front): State<Arc<Front>>, head: Parts| {
            front.asker(&head).map(|_| (JSON, description))
        };
        self.router.route("/openapi.json", get(describe))
    }
}

async fn parameters<P: DeserializeOwned>(head: &mut Parts) -> Result<P> {
    let in_path = RawPathParams::from_request_parts(head, &())
        .await
        .map_err(|cause| body::unfit("the path", cause))?;
    let mut text = serde_urlencoded::to_string(Vec::from_iter(&in_path)).unwrap_or_default();
    text.extend(head.uri.query().into_iter().flat_map(|query| ["&", query]));
    let fields = serde_urlencoded::Deserializer::new(form_urlencoded::parse(text.as_bytes()));
    serde_path_to_error::deserialize(fields).map_err(|cause| body::unfit("the URL", cause))
}

/// The response counts against the budget until it has been written. So do the messages in `source`
/// that it is made of, which is what makes further answers wait for their turn.
pub(super) fn respond(
    text: Result<Vec<u8>, impl Display>,
    source: impl Send + 'static,
    mut claim: Claim,
    caller: Option<&Arc<Caller>>,
) -> Result<Response, Problem> {
    let mut text = text.map_err(Error::outcome_unknown)?;
    text.shrink_to_fit();
    claim.hold(text.len());
    let watcher = caller.and_then(|caller| caller.await_reading(text.len()));
    Ok((JSON, keeping(text.into(), (source, claim, watcher))).into_response())
}
