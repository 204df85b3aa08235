//! The page at `/`. Its files are built into the binary and served as they are written.

use actix_web::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use actix_web::{HttpResponse, Route, web};

/// The page reaches this server alone, and the browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($media_type:literal: $($name:literal)+;)+) => {
        [$($((concat!("/page/", $name), $media_type, include_str!($name))),+),+]
    };
}

/// Each file's path, media type and text.
const FILES: &[(&str, &str, &str)] = &files! {
    "image/svg+xml": "icon.svg";
    "text/css; charset=utf-8": "theme.css" "layout.css" "panel.css" "transcript.css" "notice.css" "dock.css";
    "text/javascript; charset=utf-8": "main.js" "archive.js" "call.js" "capture.js" "composer.js"
        "connection.js" "conversations.js" "delay.js" "dom.js" "health.js" "levels.js" "line.js" "microphone.js"
        "notice.js" "pcm.js" "peer.js" "player.js" "problems.js" "reply.js" "server.js" "settings.js"
        "sheet.js" "storage.js" "transcript.js";
};

pub fn has(path: &str) -> bool {
    path == "/" || FILES.iter().any(|(own, ..)| *own == path)
}

pub fn routes() -> impl Iterator<Item = (&'static str, Route)> {
    let index = ("/", "text/html; charset=utf-8", include_str!("index.html"));
    FILES
        .iter()
        .copied()
        .chain([index])
        .map(|(path, media_type, text)| (path, web::get().to(move || async move { file(media_type, text) })))
}

fn file(media_type: &'static str, text: &'static str) -> HttpResponse {
    HttpResponse::Ok()
        .content_type(media_type)
        .insert_header((CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((X_CONTENT_TYPE_OPTIONS, "nosniff"))
        // So that a browser never mixes the modules of two versions.
        .insert_header((CACHE_CONTROL, "no-cache"))
        .body(text)
}
