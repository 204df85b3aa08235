//! HTTP to another server: its address and key, its timeout, and what its failures mean here.
//!
//! A [`Failure`] goes to callers, so it never holds the address or the key. The log has the address and the cause.

use std::net::IpAddr;
use std::time::Duration;

use antiphon_actors::Failure;
use antiphon_config::base_url;
use anyhow::{Context, Result};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Response, StatusCode, Url, redirect};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use antiphon_config::Key;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_ERROR_BYTES: usize = 64 << 10;
const MAX_QUOTE_BYTES: usize = 400;
/// For a server that is at its rate limit. The waits double, unless it says how long.
const MOST_RETRIES: u32 = 3;
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// In all. A caller is better served by an error than by a longer silence.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Upstream {
    /// How error messages name the server.
    name: &'static str,
    base: Url,
    key: Option<Key>,
    timeout: Duration,
    http: Client,
}

/// An answer that is not a success, with what its body said.
pub struct ErrorResponse {
    pub status: StatusCode,
    pub error: Value,
    retry_after: Option<Duration>,
}

impl ErrorResponse {
    /// 529 is Anthropic's. OpenAI also answers 429 for an unpaid bill, which no wait will mend.
    fn is_rate_limit(&self) -> bool {
        [429, 529].contains(&self.status.as_u16()) && self.error["error"]["code"] != "insufficient_quota"
    }
}

impl Upstream {
    pub fn new(name: &'static str, url: &str, key: Option<&Key>, timeout_seconds: f64) -> Result<Self> {
        let (base, mut headers) = (base_url(url)?, HeaderMap::new());
        if let Some(key) = key {
            let mut value = HeaderValue::try_from(format!("Bearer {}", key.secret()))
                .with_context(|| format!("the key of {name} has a character that a header cannot hold"))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let http = http_client(&base).default_headers(headers);
        let (key, timeout) = (key.cloned(), Duration::from_secs_f64(timeout_seconds));
        Ok(Self { name, base, key, timeout, http: http.build()? })
    }

    /// Without the query, which may hold a secret.
    pub fn address(&self) -> String {
        format!("{}{}", self.base.origin().ascii_serialization(), self.base.path())
    }

    pub fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }

    pub fn request(&self, method: Method, route: &str) -> RequestBuilder {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{route}", self.base.path()));
        self.http.request(method, url)
    }

    /// A request that meets a rate limit is sent again, if the wait is short.
    pub async fn send(
        &self,
        mut request: RequestBuilder,
        deadline: Instant,
    ) -> Result<Result<Response, ErrorResponse>, Failure> {
        let (latest, mut retries) = (deadline.min(Instant::now() + LONGEST_WAIT), 0..MOST_RETRIES);
        loop {
            let (again, answer) = (request.try_clone(), self.send_once(request, deadline).await?);
            let wait = answer.as_ref().err().filter(|refusal| refusal.is_rate_limit()).zip(retries.next());
            let wait = wait.map(|(refusal, retry)| refusal.retry_after.unwrap_or(FIRST_WAIT * (1 << retry)));
            let Some((again, wait)) = again.zip(wait.filter(|&wait| wait < latest - Instant::now())) else {
                return Ok(answer);
            };
            // So that the callers who were refused together do not return together.
            sleep(wait.mul_f64(rand::random_range(1.0..1.2))).await;
            request = again;
        }
    }

    /// A connection that breaks before any answer gets a second try, since a server may close an idle one just
    /// as it is reused.
    async fn send_once(
        &self,
        request: RequestBuilder,
        deadline: Instant,
    ) -> Result<Result<Response, ErrorResponse>, Failure> {
        let attempts = async {
            match (request.try_clone(), request.send().await) {
                (Some(again), Err(error)) if !error.is_timeout() => again.send().await,
                (_, result) => result,
            }
        };
        let response = self.within(deadline, "cannot be reached", attempts).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(Ok(response));
        }
        let number = |name| response.headers().get(name)?.to_str().ok()?.parse::<f64>().ok();
        let seconds = number("retry-after-ms").map(|ms| ms / 1000.0).or(number("retry-after"));
        let retry_after = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let body = self.read(response, MAX_ERROR_BYTES, deadline).await.unwrap_or_default();
        let mut error: Value = serde_json::from_slice(&body).unwrap_or_default();
        // Gemini's is a list of one.
        Ok(Err(ErrorResponse {
            status,
            error: error.get_mut(0).map(Value::take).unwrap_or(error),
            retry_after,
        }))
    }

    pub async fn chunk(
        &self,
        response: &mut Response,
        deadline: Instant,
    ) -> Result<Option<Vec<u8>>, Failure> {
        Ok(self.within(deadline, "broke off its answer", response.chunk()).await?.map(Vec::from))
    }

    pub async fn read(
        &self,
        mut response: Response,
        max_bytes: usize,
        deadline: Instant,
    ) -> Result<Vec<u8>, Failure> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk(&mut response, deadline).await? {
            body.extend(chunk);
            if body.len() > max_bytes {
                return Err(self.faulty(format!("answered with more than {max_bytes} bytes")));
            }
        }
        Ok(body)
    }

    async fn within<T>(
        &self,
        deadline: Instant,
        on_error: &str,
        work: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Failure> {
        let result = timeout_at(deadline, work).await.map_err(|_| self.timed_out())?;
        result.map_err(|error| {
            let (message, cause) =
                (format!("{} {on_error}", self.name), anyhow::Error::from(error.without_url()));
            tracing::warn!(url = self.address(), cause = cause.root_cause().to_string(), "{message}");
            Failure::Unavailable(message)
        })
    }

    pub fn timed_out(&self) -> Failure {
        self.unavailable(format!("was silent for {} s", self.timeout.as_secs_f64()))
    }

    /// For a transient failure.
    pub fn unavailable(&self, what: impl AsRef<str>) -> Failure {
        Failure::Unavailable(self.logged(what.as_ref()))
    }

    /// For a failure that an operator must fix.
    pub fn faulty(&self, what: impl AsRef<str>) -> Failure {
        Failure::Internal(self.logged(what.as_ref()))
    }

    fn logged(&self, what: &str) -> String {
        let message = format!("{} {what}", self.name);
        tracing::warn!(url = self.address(), "{message}");
        message
    }

    /// As `unavailable`, with the server's own message for the caller. That stays out of the log, since it may
    /// quote a prompt.
    pub fn unavailable_with_quote(&self, what: &str, error: &Value) -> Failure {
        Failure::Unavailable(self.logged(what) + &self.quote(error))
    }

    /// The message of an error in any of the shapes that servers give it, quoted.
    pub fn quote(&self, error: &Value) -> String {
        let candidates = [&error["error"]["message"], &error["error"], &error["message"], &error["detail"]];
        let Some(message) = candidates.into_iter().find_map(Value::as_str) else { return String::new() };
        let message = self.key.as_ref().map_or(message.into(), |key| message.replace(key.secret(), "..."));
        format!(": {:?}", &message[..message.floor_char_boundary(MAX_QUOTE_BYTES)])
    }

    pub fn refused(&self, ErrorResponse { status, error, .. }: &ErrorResponse) -> Failure {
        match status.as_u16() {
            // Its message may hold a part of the key.
            401 | 403 => self.faulty(format!("does not accept this server's key ({status})")),
            408 | 429 | 500.. => self.unavailable_with_quote(&format!("answered {status}"), error),
            _ => Failure::Internal(self.logged(&format!("answered {status}")) + &self.quote(error)),
        }
    }
}

/// For requests to `url`. It follows no redirect, and reaches this machine without a proxy.
pub fn http_client(url: &Url) -> ClientBuilder {
    let mut http = Client::builder()
        .user_agent(concat!("antiphon/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(redirect::Policy::none());
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        http = http.no_proxy();
    }
    // So that plain HTTP works on a machine with no certificate store.
    if url.scheme() == "http" { http.tls_certs_only([]) } else { http }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_taken_as_people_copy_it() {
        let cases = [
            ("http://engine:8080", Some("http://engine:8080/v1")),
            ("http://engine:8080/v1/", Some("http://engine:8080/v1")),
            ("https://engine/v1/chat/completions", Some("https://engine/v1")),
            ("https://engine/v1beta/openai/?version=2", Some("https://engine/v1beta/openai?version=2")),
            ("ws://engine/v1", None),
            ("http://user:secret@engine/v1", None),
        ];
        for (text, expected) in cases {
            assert_eq!(base_url(text).ok().as_ref().map(Url::as_str), expected, "{text}");
        }
    }
}
