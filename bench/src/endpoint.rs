//! Where a server is, and how it is asked. Its key goes into one header, and into no message.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use antiphon_sip::{CALL_ID_HEADER, OutgoingCall};
use anyhow::{Context, Result, bail};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::{connect_async_with_config, tungstenite};

use super::socket::{Link, Socket, WebSocket, message};
use super::track::{Impairment, Line, TrackCall};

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

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum Transport {
    #[default]
    WebSocket,
    WebRtc,
    Sip,
}

impl Transport {
    pub fn name(self) -> &'static str {
        match self {
            Self::WebSocket => "WebSocket",
            Self::WebRtc => "WebRTC",
            Self::Sip => "SIP",
        }
    }
}

/// How calls are placed.
#[derive(Clone, Default)]
pub struct Dialling {
    pub transport: Transport,
    pub sip_port: u16,
    pub impairment: Impairment,
    /// Whether replies' audio is wanted, and not only its times.
    pub decodes: bool,
}

#[derive(Clone)]
pub struct Endpoint {
    /// With any prefix before `/v1`.
    root: Url,
    key: Key,
    headers: HeaderMap,
    http: Client,
    pub(super) dialling: Dialling,
    /// Each call has its own losses.
    calls: Arc<AtomicU64>,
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
        Ok(Self {
            root,
            key: Key(key.map(Into::into)),
            headers,
            http,
            dialling: Dialling::default(),
            calls: Arc::default(),
        })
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
        let query = Vec::from_iter(model.map(|model| ("model", model)));
        let Dialling { transport, sip_port, mut impairment, decodes } = self.dialling;
        impairment.seed = impairment.seed.rotate_left(32) ^ self.calls.fetch_add(1, Ordering::Relaxed);
        let link = match transport {
            Transport::WebSocket => Link::WebSocket(self.websocket(&query).await?),
            Transport::WebRtc => {
                Link::Track(TrackCall::start(self.webrtc(&query).await?, impairment, decodes)?)
            }
            Transport::Sip => Link::Track(TrackCall::start(self.sip(sip_port).await?, impairment, decodes)?),
        };
        let mut socket = Socket::new(link, self.key.clone());
        socket.send(message(&json!({"type": "session.update", "session": session}))).await?;
        loop {
            let mut event = socket.receive().await?;
            if event["type"] == "session.updated" {
                return Ok((socket, event["session"].take()));
            }
        }
    }

    fn url_with(&self, path: &str, query: &[(&str, &str)]) -> Url {
        let mut url = self.url(path);
        query.iter().for_each(|(key, value)| _ = url.query_pairs_mut().append_pair(key, value));
        url
    }

    async fn websocket(&self, query: &[(&str, &str)]) -> Result<WebSocket> {
        let mut request =
            self.url_with("v1/realtime", query).as_str().replacen("http", "ws", 1).into_client_request()?;
        request.headers_mut().extend(self.headers.clone());
        match connect_async_with_config(request, None, true).await {
            Ok((stream, _)) => Ok(WebSocket(stream.into())),
            Err(tungstenite::Error::Http(response)) => {
                let body = response.body().as_deref().unwrap_or_default();
                Err(self.rejection("realtime", response.status(), response.headers(), body))
            }
            Err(error) => bail!("cannot connect to {}: {error}", self.address()),
        }
    }

    async fn webrtc(&self, query: &[(&str, &str)]) -> Result<Line> {
        let request =
            self.http.post(self.url_with("v1/realtime/calls", query)).header(CONTENT_TYPE, "application/sdp");
        let post = async |offer| Ok(self.send("realtime/calls", request.body(offer)).await?.text().await?);
        Line::webrtc(self.host_at(self.root.port_or_known_default().unwrap_or_default()).await?, post).await
    }

    /// The server must answer with no webhook, and say which call it is.
    async fn sip(&self, port: u16) -> Result<Line> {
        let join = async |call: &OutgoingCall| match (call.status(), call.header(CALL_ID_HEADER)) {
            (200, Some(id)) => self.websocket(&[("call_id", &id)]).await,
            (486 | 503, _) => {
                let why = call.header("Reason").unwrap_or_default();
                Err(self.rejection("SIP", StatusCode::SERVICE_UNAVAILABLE, &HeaderMap::new(), why.as_bytes()))
            }
            (status, _) => bail!("SIP answered {status}, with no {CALL_ID_HEADER}"),
        };
        Line::sip(self.host_at(port).await?, join).await
    }

    /// IPv4 is preferred, since a server listens there by default.
    async fn host_at(&self, port: u16) -> Result<SocketAddr> {
        let host = self.root.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let addresses = tokio::net::lookup_host((host, port)).await?;
        addresses.min_by_key(SocketAddr::is_ipv6).with_context(|| format!("{host} has no address"))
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
