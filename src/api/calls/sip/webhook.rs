//! OpenAI's `realtime.call.incoming` webhook, signed as the Standard Webhooks specification has it.

use std::time::Duration;

use antiphon_actors::session::fresh_id;
use antiphon_config::SipConfig;
use anyhow::{Context, Result};
use aws_lc_rs::hmac;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Url};
use serde_json::json;
use tokio::time::sleep;

use super::leg::SipLeg;
use crate::remote::http_client;

/// Before each attempt. A caller is listening to the ringing, so there are few.
const DELAYS: [Duration; 3] = [Duration::ZERO, Duration::from_millis(250), Duration::from_secs(1)];
/// Longer than a call rings, since a handler may respond only when it has accepted.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Webhook {
    url: Url,
    key: hmac::Key,
    http: Client,
}

impl Webhook {
    pub fn of(config: &SipConfig) -> Result<Option<Self>> {
        let Some((url, secret)) = config.webhook.as_ref().zip(config.webhook_secret.as_ref()) else {
            return Ok(None);
        };
        let url = Url::parse(url)?;
        let http = http_client(&url).timeout(RESPONSE_TIMEOUT).build()?;
        Ok(Some(Self { url, key: key_of(secret.secret())?, http }))
    }

    /// Resolves to whether it was delivered.
    pub fn announce(&self, call_id: &str, leg: &SipLeg) -> impl Future<Output = bool> + use<> {
        let headers: Vec<_> =
            leg.dialog().headers().map(|(name, value)| json!({"name": name, "value": value})).collect();
        let event = json!({
            "object": "event",
            "id": fresh_id("evt"),
            "type": "realtime.call.incoming",
            "created_at": jiff::Timestamp::now().as_second(),
            "data": {
                "call_id": call_id,
                "sip_headers": headers,
                "sip_media_security": if leg.is_encrypted() { "srtp" } else { "rtp" },
            },
        });
        self.clone().deliver(event.to_string())
    }

    async fn deliver(self, body: String) -> bool {
        let id = fresh_id("wh");
        for delay in DELAYS {
            sleep(delay).await;
            let now = jiff::Timestamp::now().as_second();
            let request = (self.http.post(self.url.clone()).header(CONTENT_TYPE, "application/json"))
                .header("webhook-id", &id)
                .header("webhook-timestamp", now)
                .header("webhook-signature", signature(&self.key, &id, now, &body))
                .body(body.clone());
            let (failure, may_pass) = match request.send().await {
                Ok(response) if response.status().is_success() => return true,
                Ok(response) => {
                    (format!("it answered {}", response.status()), response.status().is_server_error())
                }
                Err(error) => {
                    let may_pass = !error.is_timeout() || error.is_connect();
                    // The URL may hold a secret.
                    (format!("{:#}", anyhow::Error::from(error.without_url())), may_pass)
                }
            };
            tracing::warn!("the webhook failed: {failure}");
            if !may_pass {
                break;
            }
        }
        false
    }
}

fn key_of(secret: &str) -> Result<hmac::Key> {
    let bytes = match secret.strip_prefix("whsec_") {
        Some(encoded) => {
            STANDARD.decode(encoded).ok().context("a webhook secret must be base64 after whsec_")?
        }
        None => secret.into(),
    };
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

fn signature(key: &hmac::Key, id: &str, timestamp: i64, body: &str) -> String {
    format!("v1,{}", STANDARD.encode(hmac::sign(key, format!("{id}.{timestamp}.{body}").as_bytes())))
}
