//! The task type `http`.

use std::collections::BTreeMap;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, RequestBuilder};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::value::RawValue;
use workchain::Failure;

use crate::net;
use crate::run::{Task, TaskType, for_good, scheme_of};
use crate::text::{JsonTemplate, Mistake, Piece, Template, json_as_text};

const LONGEST_BODY: usize = 8 << 20;

/// One HTTP request. Its outputs can be `status`, `body`, and any field of a JSON answer.
#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(extend("x-short" = "url"))]
pub(crate) struct Http {
    /// A value in its path or query is percent-encoded.
    url: Template,
    /// The default is `GET`, or `POST` if there is a body.
    method: Option<String>,
    /// Added to the URL.
    #[serde(default)]
    query: BTreeMap<String, Template>,
    /// A value that holds a line break is refused.
    #[serde(default)]
    headers: BTreeMap<String, Template>,
    /// A body of JSON. A value stays within its string.
    json: Option<JsonTemplate>,
    /// A body of form fields.
    form: Option<BTreeMap<String, Template>>,
    /// A body of text.
    body: Option<Template>,
    /// What the answer must be like.
    #[serde(default)]
    expect: Expect,
    /// Outputs from deeper in a JSON answer, each by a path such as `data.items.0.id`.
    #[serde(default)]
    pick: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-short" = "status"))]
struct Expect {
    /// The statuses that are a success. The default is any 2xx.
    status: Vec<u16>,
    /// Texts that the body must hold.
    contains: Vec<Template>,
    /// Texts that it must not hold.
    lacks: Vec<Template>,
}

impl TaskType for Http {
    const NAME: &'static str = "http";
    // A server that stalls would hold up its run, and its schedule, for ever.
    const TIMEOUT: Option<crate::Length> = Some(crate::Length::seconds(600));

    fn check(&self) -> Result<(), Mistake> {
        let start = self.url.outline().into_iter().next();
        if matches!(&start, Some(Piece::Text(text)) if !matches!(scheme_of(text).as_deref(), Some("http" | "https")))
        {
            return Err(Mistake::new("the URL must start with http:// or https://").under("url"));
        }
        if [self.json.is_some(), self.form.is_some(), self.body.is_some()]
            .iter()
            .filter(|&&it| it)
            .count()
            > 1
        {
            return Err(Mistake::new("a request has at most one of `json`, `form` and `body`"));
        }
        if let Some(name) = self.headers.keys().find(|name| name.parse::<HeaderName>().is_err()) {
            return Err(
                Mistake::new(format!("`{name}` cannot be the name of a header")).under("headers")
            );
        }
        self.method().map(drop)
    }

    async fn run(self, task: &Task) -> Result<(), Failure> {
        task.unless_stopped(self.call(task)).await
    }
}

impl Http {
    fn method(&self) -> Result<Method, Mistake> {
        let has_body = self.json.is_some() || self.form.is_some() || self.body.is_some();
        let name = self.method.as_deref().unwrap_or(if has_body { "POST" } else { "GET" });
        name.to_uppercase()
            .parse()
            .map_err(|_| Mistake::new(format!("`{name}` is not an HTTP method")).under("method"))
    }

    fn request(&self, task: &Task) -> Result<RequestBuilder, Failure> {
        let mut url = net::url(&task.location(&self.url)?)?;
        for (name, value) in &self.query {
            url.query_pairs_mut().append_pair(name, &task.fill(value)?);
        }
        let (content_type, body) = match (&self.json, &self.form, &self.body) {
            (Some(json), ..) => ("application/json", Some(task.json(json)?.to_string())),
            (_, Some(form), _) => {
                let fields = form
                    .iter()
                    .map(|(name, value)| Ok((name, task.fill(value)?)))
                    .collect::<Result<Vec<_>, Failure>>()?;
                (
                    "application/x-www-form-urlencoded",
                    Some(
                        url::form_urlencoded::Serializer::new(String::new())
                            .extend_pairs(fields)
                            .finish(),
                    ),
                )
            }
            (.., text) => (
                "text/plain; charset=utf-8",
                text.as_ref().map(|text| task.fill(text)).transpose()?,
            ),
        };
        let mut headers = HeaderMap::from_iter(
            body.is_some().then(|| (CONTENT_TYPE, HeaderValue::from_static(content_type))),
        );
        for (name, value) in &self.headers {
            let value = HeaderValue::from_bytes(task.fill(value)?.as_bytes());
            let value = value.map_err(|_| {
                for_good(format!(
                    "the header {name} would hold a line break or a control character"
                ))
            })?;
            headers.insert(name.parse::<HeaderName>()?, value);
        }
        let client = net::client(&self.method()?, self.headers.is_empty() && body.is_none())?;
        Ok(body
            .into_iter()
            .fold(client.request(self.method()?, url).headers(headers), RequestBuilder::body))
    }

    async fn call(&self, task: &Task) -> Result<(), Failure> {
        let mut response = net::send(self.request(task)?).await?;
        let (status, Expect { status: wanted, contains, lacks }) =
            (response.status(), &self.expect);
        task.log(format_args!("{} {}: {status}", self.method()?, self.url));
        if !(wanted.contains(&status.as_u16()) || (wanted.is_empty() && status.is_success())) {
            return Err(net::refusal(response).await);
        }
        task.set_output("status", status.as_str());
        let from_body: Vec<&String> = task
            .output_names()
            .iter()
            .filter(|name| *name != "status" || self.pick.contains_key(*name))
            .collect();
        if from_body.is_empty() && contains.is_empty() && lacks.is_empty() {
            return Ok(());
        }
        let (body, is_cut) = net::body(&mut response, LONGEST_BODY).await?;
        if is_cut {
            return Err(format!(
                "the answer is over {} MiB; fetch it as a resource",
                LONGEST_BODY >> 20
            )
            .into());
        }
        let body = String::from_utf8_lossy(&body);
        for (texts, is_wanted, fault) in [(contains, true, "lacks"), (lacks, false, "holds")] {
            if let Some(text) =
                task.fill_all(texts)?.iter().find(|text| body.contains(*text) != is_wanted)
            {
                return Err(format!("the answer {fault} {text:?}").into());
            }
        }
        for name in from_body {
            let value = match self.pick.get(name) {
                None if name == "body" || name == "response" => body.to_string(),
                path => field(&body, path.unwrap_or(name)).ok_or_else(|| {
                    format!("the answer has no JSON field `{}`", path.unwrap_or(name))
                })?,
            };
            task.set_output(name, &value);
        }
        Ok(())
    }
}

/// Goes by text, so that a number keeps every digit.
fn field(json: &str, path: &str) -> Option<String> {
    let mut value: &RawValue = serde_json::from_str(json.trim_start_matches('\u{feff}')).ok()?;
    for step in path.split('.') {
        value = match serde_json::from_str::<Vec<&RawValue>>(value.get()) {
            Ok(items) => items.get(step.parse::<usize>().ok()?)?,
            Err(_) => {
                serde_json::from_str::<BTreeMap<String, &RawValue>>(value.get()).ok()?.get(step)?
            }
        };
    }
    Some(json_as_text(value))
}
