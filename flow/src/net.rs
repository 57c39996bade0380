//! What the HTTP clients share.

use std::time::Duration;

use reqwest::header::CONTENT_ENCODING;
use reqwest::{Client, ClientBuilder, Method, Response, redirect};
use url::Url;
use workchain::{Failure, Verdict};

use crate::run::permanent_failure;

/// This only prevents a hang without end. Tasks and calls have shorter limits of their own.
const READ_TIMEOUT: Duration = Duration::from_secs(3600);

/// A client for one request. A request with headers of its own, which may be keys, must not follow
/// a redirect to another host. One that changes something must not follow a redirect that would
/// make it a GET.
pub(crate) fn client(method: &Method, may_change_host: bool) -> Result<Client, Failure> {
    Ok(builder(method, may_change_host)?.build()?)
}

pub(crate) fn builder(method: &Method, may_change_host: bool) -> Result<ClientBuilder, Failure> {
    let only_reads = method.is_safe();
    let redirects = redirect::Policy::custom(move |next| match next.previous() {
        previous if previous.len() > 10 => next.error("too many redirects"),
        [first, ..] if !may_change_host && first.origin() != next.url().origin() => next.stop(),
        _ if !only_reads && matches!(next.status().as_u16(), 301 | 302) => next.stop(),
        _ => next.follow(),
    });
    Ok(Client::builder()
        .tls_backend_preconfigured(crate::tls::verifying()?)
        .user_agent(concat!("workchain/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(30))
        .read_timeout(READ_TIMEOUT)
        .redirect(redirects)
        .referer(false))
}

/// Whether a file of this name must not be unpacked. Some servers say of a packed file that it is
/// packed only for the way.
pub(crate) fn is_packed(name: &str) -> bool {
    [".gz", ".tgz"].iter().any(|ending| name.ends_with(ending))
}

pub(crate) fn url(text: &str) -> Result<Url, Failure> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Err(error) if text.contains("://") => {
            Err(permanent_failure(format!("the URL is not valid: {error}")))
        }
        _ => Err(permanent_failure("the URL must start with http:// or https://")),
    }
}

/// Sends a request. An error names only the host, since the rest of a URL often contains a key.
pub(crate) async fn send(request: reqwest::RequestBuilder) -> Result<Response, Failure> {
    request.send().await.map_err(|error| {
        let host = error
            .url()
            .map_or_else(|| "the server".into(), |url| url.origin().ascii_serialization());
        anyhow::Error::from(error.without_url()).context(format!("could not reach {host}")).into()
    })
}

/// Reads up to `max` bytes of the body, and returns whether there were more.
pub(crate) async fn body(response: &mut Response, max: usize) -> Result<(Vec<u8>, bool), Failure> {
    let mut body = Vec::new();
    while body.len() <= max
        && let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)?
    {
        body.extend_from_slice(&chunk);
    }
    let is_cut = body.len() > max;
    body.truncate(max);
    Ok((body, is_cut))
}

/// Decodes the bytes of a body in the charset that its response names, and returns whether some
/// were invalid.
pub(crate) async fn text(response: &Response, bytes: Vec<u8>) -> Result<(String, bool), Failure> {
    // The client takes this header away once it has decoded the body.
    if let Some(encoding) = response.headers().get(CONTENT_ENCODING).filter(|it| *it != "identity")
    {
        return Err(
            format!("the answer is encoded as {encoding:?}, which cannot be decoded").into()
        );
    }
    let is_utf8 = str::from_utf8(&bytes).is_ok();
    let mut whole = http::Response::new(bytes);
    whole.headers_mut().clone_from(response.headers());
    let text = Response::from(whole).text().await?;
    let is_garbled = !is_utf8 && text.contains(char::REPLACEMENT_CHARACTER);
    Ok((text, is_garbled))
}

/// The failure for a status that was not wanted. The next attempt honours `Retry-After`.
pub(crate) async fn refusal(mut response: Response) -> Failure {
    const SHOWN: usize = 300;
    let wait =
        response.headers().get("retry-after").and_then(|value| retry_after(value.to_str().ok()?));
    let (start, is_cut) = body(&mut response, SHOWN).await.unwrap_or_default();
    let start = String::from_utf8_lossy(&start);
    let mut words: Vec<&str> = start.split_whitespace().collect();
    // A secret that is cut in two would not be masked.
    words.truncate(words.len().saturating_sub(is_cut.into()));
    let message = format!(
        "the server answered {}{}{}",
        response.status(),
        if words.is_empty() { "" } else { ": " },
        words.join(" ")
    );
    wait.map_or_else(
        || message.clone().into(),
        |wait| Verdict::retry_after(wait, message.clone()).into(),
    )
}

pub(crate) async fn successful(response: Response) -> Result<Response, Failure> {
    if response.status().is_success() { Ok(response) } else { Err(refusal(response).await) }
}

/// Parses `Retry-After`, which is seconds or a date. A server cannot delay a task by more than a
/// day.
fn retry_after(text: &str) -> Option<Duration> {
    let by_date = || {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        Some(Duration::try_from(date.duration_since(jiff::Timestamp::now())).unwrap_or_default())
    };
    Some(
        text.trim()
            .parse()
            .ok()
            .map(Duration::from_secs)
            .or_else(by_date)?
            .min(Duration::from_secs(86_400)),
    )
}
