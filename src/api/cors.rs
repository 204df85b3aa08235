//! CORS: which web pages may use the server, and the headers that tell a browser so. A browser names the page in
//! `Origin`; other clients send none.
//!
//! actix-cors is not used because it refuses an origin or a preflight with a plain-text 400, where clients expect a
//! 403 in OpenAI's error shape. With the check and the preflight kept here, it would only set three headers.

use std::net::IpAddr;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderMap, HeaderValue};
use anyhow::{Context, Result};
use reqwest::Url;

use super::error::ApiError;

pub struct Origins {
    listed: Vec<String>,
    /// Whether a request needs a key, which another site's page does not have.
    requires_key: bool,
}

impl Origins {
    pub fn new(listed: &[String], requires_key: bool) -> Result<Self> {
        let as_browsers_write_it = |entry: &String| match entry.trim() {
            "*" => Some("*".to_owned()),
            entry => match Url::parse(entry).ok().filter(|url| url.has_host() && !entry.contains('*'))? {
                url if url.origin().is_tuple() => Some(url.origin().ascii_serialization()),
                _ => Some(entry.trim_end_matches('/').to_owned()),
            },
        };
        let listed = listed.iter().filter(|entry| !entry.is_empty()).map(|entry| {
            as_browsers_write_it(entry)
                .with_context(|| format!("allowed_origins: {entry:?} is not * or like https://example.com"))
        });
        Ok(Self { listed: listed.collect::<Result<_>>()?, requires_key })
    }

    /// The request's origin, if it names one. One that is not allowed is an error.
    pub fn check(&self, request: &HeaderMap) -> Result<Option<HeaderValue>, ApiError> {
        let text = |name| request.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let (header, origin) = (request.get(header::ORIGIN), text(header::ORIGIN));
        if header.is_none() || self.allows(origin, text(header::HOST)) {
            return Ok(header.cloned());
        }
        let message = format!("pages at {origin} may not use this server: add that to --allowed-origins");
        Err(ApiError::new(StatusCode::FORBIDDEN, "origin_not_allowed", message))
    }

    /// `host` is the request's `Host`.
    fn allows(&self, origin: &str, host: &str) -> bool {
        if self.listed.iter().any(|listed| listed == "*" || listed == origin) {
            return true;
        }
        let is_own =
            origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host));
        if self.requires_key {
            return is_own || self.listed.is_empty();
        }
        // By DNS rebinding any site can point its name at this server, so only localhost proves anything.
        let Some(name) = Url::parse(origin).ok().and_then(|url| url.host_str().map(str::to_owned)) else {
            return false;
        };
        match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => is_own || address.is_loopback(),
            Err(_) => name == "localhost",
        }
    }
}

/// The answer to an allowed origin's `OPTIONS` request, which has these headers.
pub fn preflight(request: &HeaderMap) -> HttpResponse {
    let mut response = HttpResponse::NoContent();
    if let Some(asked) = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        response.insert_header((header::ACCESS_CONTROL_ALLOW_HEADERS, asked));
    }
    response.insert_header((header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"));
    response.insert_header((header::ACCESS_CONTROL_MAX_AGE, "600")).finish()
}

/// Lets a page at `origin` read a response, be it a success or an error.
pub fn allow(origin: HeaderValue, response: &mut HeaderMap) {
    response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.insert(
        header::ACCESS_CONTROL_EXPOSE_HEADERS,
        HeaderValue::from_static("retry-after, x-request-id, location"),
    );
    response.append(header::VARY, HeaderValue::from_static("origin"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_must_have_a_key_or_be_listed_unless_it_is_local() {
        let list = ["HTTPS://App.example:443/".to_owned()];
        // Whether it is allowed with neither keys nor a list, with a list, with keys, and with both.
        let cases = [
            ("http://127.0.0.1:8000", "127.0.0.1:8000", [true, true, true, true]),
            ("http://192.0.2.7:8000", "192.0.2.7:8000", [true, true, true, true]),
            ("http://localhost:3000", "127.0.0.1:8000", [true, true, true, false]),
            ("http://[::1]:3000", "127.0.0.1:8000", [true, true, true, false]),
            ("https://app.example", "127.0.0.1:8000", [false, true, true, true]),
            ("http://rebound.example:8000", "rebound.example:8000", [false, false, true, true]),
            ("https://app.example.other.example", "127.0.0.1:8000", [false, false, true, false]),
            ("http://localhost.example", "127.0.0.1:8000", [false, false, true, false]),
            ("http://192.0.2.7", "127.0.0.1:8000", [false, false, true, false]),
            ("null", "127.0.0.1:8000", [false, false, true, false]),
        ];
        for (origin, host, expected) in cases {
            let servers = [(&[][..], false), (&list, false), (&[], true), (&list, true)];
            let found =
                servers.map(|(listed, keyed)| Origins::new(listed, keyed).unwrap().allows(origin, host));
            assert_eq!(found, expected, "{origin}");
        }
        assert!(Origins::new(&["app.example".into()], false).is_err());
    }
}
