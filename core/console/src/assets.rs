//! The page's files, which are part of the binary.

use axum::{
    http::{StatusCode, Uri, header::CONTENT_TYPE},
    response::IntoResponse,
};

macro_rules! embed {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../page/", $path)))),*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "index.html",
    "icon.svg",
    "base.css",
    "views.css",
    "actions.js",
    "api.js",
    "charts.js",
    "dialogs.js",
    "dom.js",
    "format.js",
    "icons.js",
    "lists.js",
    "live.js",
    "main.js",
    "parts.js",
    "route.js",
    "steady.js",
    "texts.js",
    "views/access.js",
    "views/agents.js",
    "views/calls.js",
    "views/capture.js",
    "views/connectors.js",
    "views/entry.js",
    "views/inbox.js",
    "views/lanes.js",
    "views/mail.js",
    "views/memory.js",
    "views/overview.js",
    "views/review.js",
    "views/task.js",
    "views/tasks.js",
    "views/team.js",
    "views/waiting.js",
];

pub async fn serve(uri: Uri) -> Result<impl IntoResponse, StatusCode> {
    let wanted = uri.path().strip_prefix('/').filter(|path| !path.is_empty()).unwrap_or("index.html");
    let (path, text) = FILES.iter().find(|(path, _)| *path == wanted).ok_or(StatusCode::NOT_FOUND)?;
    let media_type = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(CONTENT_TYPE, media_type)], *text))
}
