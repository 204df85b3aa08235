//! Where a server is, and how it is asked. Its key goes into one header, and into no message.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::{connect_async_with_config, tungstenite};

use super::socket::{Socket, message};

const LONGEST_QUOTE_CHARS: usize = 300;

/// An answer with a status other than success.
#[derive(Debug, thiserror::Error)]
#[error("{route} answered {status}: {explanation}")]
pub struct Rejection {
    route: String,
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    explanation: String,
}

impl Rejection {
    /// The rejection behind `error`, if it says that the server is full and not that something is wrong.
    pub fn refusal_in(error: &anyhow::Error) -> Option<&Self> {
        error.downcast_ref::<Self>().filter(|rejection| matches!(rejection.status.as_u16(), 429 | 503))
    }
}

#[derive(Clone)]
pub struct Key(Option<String>);

impl Key {
    /// A server's complaint, short and without the key, which some servers echo.
    pub fn quote(&self, complaint: &str) -> String {
        let hidden = self.0.as_ref().map_or_else(|| complaint.into(), |key| complaint.replace(key, "[key]"));
        hidden.trim().chars().take(LONGEST_QUOTE_CHARS).collect()
    }
}

pub struct Endpoint {
    /// With any prefix before `/v1`.
    root: Url,
    key: Key,
    headers: HeaderMap,
    http: Client,
}

impl Endpoint {
    /// Takes a server's address, its base URL or its Realtime URL. An empty key is none.
    pub fn new(url: &str, key: Option<&str>) -> Result<Self> {
        let root =
            root_of(url).with_context(|| format!("{url:?} is not a URL such as http://127.0.0.1:8000"))?;
        let (key, mut headers) = (key.map(str::trim).filter(|key| !key.is_empty()), HeaderMap::new());
        if let Some(key) = key {
            let bearer = HeaderValue::try_from(format!("Bearer {key}"));
            let mut bearer = bearer.context("the API key has a character that no header can carry")?;
            bearer.set_sensitive(true);
            headers.insert(AUTHORIZATION, bearer);
        }
        let host = root.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let http = if local { Client::builder().no_proxy() } else { Client::builder() };
        let http = http.default_headers(headers.clone()).build()?;
        Ok(Self { root, key: Key(key.map(Into::into)), headers, http })
    }

    /// The host and port, without any password that the URL had.
    pub fn address(&self) -> &str {
        self.root.authority().rsplit('@').next().unwrap_or_default()
    }

    pub(super) fn key(&self) -> &Key {
        &self.key
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.root.clone();
        url.set_path(&format!("{}/{path}", self.root.path().trim_end_matches('/')));
        url
    }

    pub(super) async fn get(&self, path: &str) -> Result<Response> {
        self.send(path, self.http.get(self.url(path))).await
    }

    /// `route` is what follows `/v1/`.
    pub(super) async fn post(
        &self,
        route: &str,
        body: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        self.send(route, body(self.http.post(self.url(&format!("v1/{route}"))))).await
    }

    async fn send(&self, route: &str, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(reqwest::Error::without_url);
        let response = response.with_context(|| format!("no answer from {}", self.address()))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (status, headers) = (response.status(), response.headers().clone());
        Err(self.rejection(route, status, &headers, &response.bytes().await.unwrap_or_default()))
    }

    /// Opens a call, and applies `session` to it. The settings that result come back too.
    pub(super) async fn call(&self, model: Option<&str>, session: Value) -> Result<(Socket, Value)> {
        let mut url = self.url("v1/realtime");
        if let Some(model) = model {
            url.query_pairs_mut().append_pair("model", model);
        }
        let mut request = url.as_str().replacen("http", "ws", 1).into_client_request()?;
        request.headers_mut().extend(self.headers.clone());
        let mut socket = match connect_async_with_config(request, None, true).await {
            Ok((stream, _)) => Socket::new(stream, self.key.clone()),
            Err(tungstenite::Error::Http(response)) => {
                let body = response.body().as_deref().unwrap_or_default();
                return Err(self.rejection("realtime", response.status(), response.headers(), body));
            }
            Err(error) => anyhow::bail!("cannot connect to {}: {error}", self.address()),
        };
        socket.send(message(&json!({"type": "session.update", "session": session}))).await?;
        loop {
            let mut event = socket.receive().await?;
            if event["type"] == "session.updated" {
                return Ok((socket, event["session"].take()));
            }
        }
    }

    fn rejection(&self, route: &str, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> anyhow::Error {
        let (text, json) =
            (String::from_utf8_lossy(body), serde_json::from_slice(body).unwrap_or(Value::Null));
        let mut explanation = self.key.quote(json["error"]["message"].as_str().unwrap_or(&text));
        if status == StatusCode::UNAUTHORIZED {
            explanation += " (give the key in ANTIPHON_API_KEY or --api-key)";
        }
        let retry_after = headers.get(RETRY_AFTER).and_then(|value| wait_in(value.to_str().ok()?));
        Rejection { route: route.into(), status, retry_after, explanation }.into()
    }
}

fn root_of(url: &str) -> Option<Url> {
    let given = Url::parse(url).ok()?;
    let scheme = match given.scheme() {
        "http" | "ws" => "http",
        "https" | "wss" => "https",
        _ => return None,
    };
    let prefix = given.path().trim_end_matches('/').trim_end_matches("/realtime").trim_end_matches("/v1");
    Url::parse(&format!("{scheme}://{}{prefix}", given.authority())).ok()
}

/// Retry-After is a number of seconds or a date.
fn wait_in(header: &str) -> Option<Duration> {
    if let Ok(seconds) = header.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok()?;
    Some(date.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_url_of_a_server_leads_to_its_routes() {
        for (given, models, address) in [
            ("http://127.0.0.1:8000", "http://127.0.0.1:8000/v1/models", "127.0.0.1:8000"),
            ("ws://[::1]:1/v1/realtime?model=x", "http://[::1]:1/v1/models", "[::1]:1"),
            (
                "wss://me:secret@localhost/voice/v1/",
                "https://me:secret@localhost/voice/v1/models",
                "localhost",
            ),
        ] {
            let endpoint = Endpoint::new(given, None).unwrap();
            assert_eq!((endpoint.url("v1/models").as_str(), endpoint.address()), (models, address));
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        assert_eq!(wait_in("2"), Some(Duration::from_secs(2)));
        assert_eq!(wait_in("Wed, 21 Oct 2015 07:28:00 GMT"), Some(Duration::ZERO));
        assert_eq!([wait_in("-1"), wait_in("soon"), wait_in("inf")], [None; 3]);
    }
}
