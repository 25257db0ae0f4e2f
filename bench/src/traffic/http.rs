//! One HTTP request and its response, as browsers and apps make them.

use std::fmt::Write;

use fastrand::Rng;

use super::sites::{Site, generate_word, pick};

const MEDIA_PERCENT: u8 = 40;
const REQUEST_BYTES: std::ops::RangeInclusive<usize> = 416..=700;
const COOKIE: &str = "Cookie: sid=";

/// Extensions, and their content types.
const MEDIA: [(&str, &str); 12] = [
    (".jpg", "image/jpeg"),
    (".JPG", "image/jpeg"),
    (".png", "image/png"),
    (".webp", "image/webp"),
    (".js", "application/javascript"),
    (".js", "text/javascript"),
    (".css", "text/css"),
    (".woff2", "font/woff2"),
    (".mp4", "video/mp4"),
    (".mp3", "audio/mpeg"),
    (".m3u8", "application/vnd.apple.mpegurl"),
    ("", "image/avif"),
];
const PAGES: [(&str, &str); 7] = [
    ("", "text/html; charset=utf-8"),
    ("/", "text/html"),
    (".html", "text/html"),
    (".php", "text/html; charset=utf-8"),
    ("", "application/json"),
    (".json", "application/json"),
    (".xml", "application/xml"),
];
const NO_BODY: [(u16, &str); 2] = [(204, "No Content"), (304, "Not Modified")];
const OTHER_BODY: [(u16, &str); 3] = [(302, "Found"), (404, "Not Found"), (503, "Service Unavailable")];

/// The bytes of an exchange, and the fields of its record.
pub(super) struct Exchange {
    pub request: Vec<u8>,
    /// The head, and the whole body if it is chunked.
    pub response: Vec<u8>,
    /// The number of random body bytes that follow `response`.
    pub body: usize,
    pub details: HttpDetails,
}

pub(super) struct HttpDetails {
    pub method: &'static str,
    pub path: String,
    pub status: u16,
    pub content_type: Option<&'static str>,
    pub user_agent: String,
    pub referer: Option<String>,
    pub request_bytes: u64,
    pub response_bytes: u64,
    pub media: bool,
}

/// One of a few hundred agents; a subscriber has two.
pub(super) fn pick_user_agent(subscriber: usize, random: &mut Rng) -> String {
    let device = &mut Rng::with_seed(subscriber as u64 * 2 + u64::from(random.bool()));
    let (browser, system) = (device.u32(118..140), device.u32(11..18));
    let webkit = "AppleWebKit/537.36 (KHTML, like Gecko)";
    match device.u8(..8) {
        0 | 1 => format!("Mozilla/5.0 (Windows NT 10.0; Win64; x64) {webkit} Chrome/{browser}.0.0.0 Safari/537.36"),
        2..=4 => {
            format!("Mozilla/5.0 (Linux; Android {system}; K) {webkit} Chrome/{browser}.0.0.0 Mobile Safari/537.36")
        }
        5 => format!("Mozilla/5.0 (iPhone; CPU iPhone OS {system}_1 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148"),
        6 => format!("Mozilla/5.0 (X11; Linux x86_64; rv:{browser}.0) Gecko/20100101 Firefox/{browser}.0"),
        _ => format!("okhttp/4.{system}.0"),
    }
}

/// Replaces a content type whose format a decoder would look for in the random body.
fn choose_opaque_type(content_type: &'static str) -> &'static str {
    match content_type {
        "application/json" | "application/xml" => "text/plain",
        "image/jpeg" | "image/png" | "image/webp" | "video/mp4" | "audio/mpeg" => "application/octet-stream",
        _ => content_type,
    }
}

/// An exchange whose response has about `body` bytes after its head, if it has any. With `is_opaque`, its content type
/// names no format that the body lacks.
pub(super) fn generate_exchange(
    site: &Site,
    user_agent: &str,
    body: usize,
    is_opaque: bool,
    random: &mut Rng,
) -> Exchange {
    let media = random.u8(..100) < MEDIA_PERCENT;
    let (extension, content_type) = pick(random, if media { &MEDIA[..] } else { &PAGES[..] });
    let content_type = if is_opaque { choose_opaque_type(content_type) } else { content_type };
    let directories: String = (0..random.u8(1..4)).map(|_| format!("/{}", generate_word(random))).collect();
    let path = format!("{directories}/{:x}{extension}", random.u32(..) >> random.u32(..24));
    let method = if !media && random.u8(..8) == 0 { "POST" } else { "GET" };
    let referer = (random.u8(..4) != 0).then(|| format!("http://www.{}/{}", site.domain(), generate_word(random)));

    let mut request = format!("{method} {path}{} HTTP/1.1\r\nHost: {}\r\n", generate_query(random), site.host);
    _ = write!(request, "Connection: keep-alive\r\nUser-Agent: {user_agent}\r\n");
    request += pick(random, &["Accept: */*\r\n", "Accept: text/html,application/xhtml+xml,*/*;q=0.8\r\n"]);
    if let Some(referer) = &referer {
        _ = write!(request, "Referer: {referer}{}\r\n", generate_query(random));
    }
    request += "Accept-Encoding: gzip, deflate\r\n";
    request += pick(random, &["Accept-Language: en-US,en;q=0.9\r\n", "Accept-Language: pt-BR,pt;q=0.9,en;q=0.7\r\n"]);
    let form = if method == "POST" { format!("q={}", generate_token(random, 8..40)) } else { String::new() };
    if !form.is_empty() {
        _ = write!(request, "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}\r\n", form.len());
    }
    let capacity = random.usize(REQUEST_BYTES).saturating_sub(request.len() + form.len() + COOKIE.len() + 4);
    if capacity > 0 {
        _ = write!(request, "{COOKIE}{}\r\n", generate_token(random, capacity..capacity + 1));
    }
    _ = write!(request, "\r\n{form}");

    // What is media only by its content type must have one.
    let ((status, reason), content_type) = match random.u8(..if extension.is_empty() && media { 1 } else { 20 }) {
        18 => (pick(random, &NO_BODY), None),
        19 => (pick(random, &OTHER_BODY), Some("text/html")),
        _ => ((200, "OK"), Some(content_type)),
    };
    let (response, body) = generate_response(status, reason, content_type, body, random);
    let (request_bytes, response_bytes) = (request.len() as u64, (response.len() + body) as u64);
    let user_agent = user_agent.to_owned();
    let details =
        HttpDetails { method, path, status, content_type, user_agent, referer, request_bytes, response_bytes, media };
    Exchange { request: request.into_bytes(), response: response.into_bytes(), body, details }
}

fn generate_response(
    status: u16,
    reason: &str,
    content_type: Option<&str>,
    body: usize,
    random: &mut Rng,
) -> (String, usize) {
    let server = pick(random, &["nginx", "Apache", "envoy", "openresty/1.25.3"]);
    let mut head = format!("HTTP/1.1 {status} {reason}\r\nServer: {server}\r\nDate: Thu, 01 Jan 2026 00:00:59 GMT\r\n");
    _ = write!(head, "Cache-Control: max-age={}\r\nETag: \"{:x}\"\r\n", random.u32(..86_400), random.u64(..));
    let Some(content_type) = content_type else { return (head + "\r\n", 0) };
    _ = write!(head, "Content-Type: {content_type}\r\n");
    if (2..8192).contains(&body) && random.u8(..8) == 0 {
        head += "Transfer-Encoding: chunked\r\n\r\n";
        for size in [body / 2, body - body / 2, 0] {
            _ = write!(head, "{size:x}\r\n{}\r\n", generate_token(random, size..size + 1));
        }
        return (head, 0);
    }
    _ = write!(head, "Content-Length: {body}\r\n\r\n");
    (head, body)
}

fn generate_query(random: &mut Rng) -> String {
    if random.u8(..3) == 0 { format!("?v={}", generate_token(random, 4..24)) } else { String::new() }
}

fn generate_token(random: &mut Rng, length: std::ops::Range<usize>) -> String {
    (0..random.usize(length)).map(|_| random.alphanumeric()).collect()
}
