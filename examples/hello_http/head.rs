//! What the head of a request says about its body and its connection (RFC 9112).

use std::mem::MaybeUninit;

use httparse::{Header, Request, Status};

const MOST_HEADERS: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Body {
    Length(u64),
    Chunked,
}

pub(super) struct Head {
    /// The bytes that the head itself takes.
    pub(super) length: usize,
    pub(super) body: Body,
    pub(super) is_head_method: bool,
    pub(super) is_http_1_0: bool,
    pub(super) keep_alive: bool,
    pub(super) expects_continue: bool,
}

/// Why a request is not served.
#[derive(Clone, Copy)]
pub(super) enum Refusal {
    Malformed,
    TooLarge,
}

/// The head that `input` starts with, or `None` if it is not all there yet.
#[inline]
pub(super) fn parse(input: &[u8]) -> Result<Option<Head>, Refusal> {
    let Some(length) = plain_get(input) else { return parse_any(input) };
    Ok(Some(Head {
        length,
        body: Body::Length(0),
        is_head_method: false,
        is_http_1_0: false,
        keep_alive: true,
        expects_continue: false,
    }))
}

/// The length of a whole HTTP/1.1 `GET` that has none of the fields that [`parse_any`] looks for.
/// Most requests are such, and this touches far less memory.
#[inline]
fn plain_get(input: &[u8]) -> Option<usize> {
    fn span(input: &[u8], within: impl Fn(&u8) -> bool) -> Option<(&[u8], &[u8])> {
        Some(input.split_at(input.iter().position(|byte| !within(byte))?))
    }
    let (_target, rest) = span(input.strip_prefix(b"GET /")?, u8::is_ascii_graphic)?;
    let mut rest = rest.strip_prefix(b" HTTP/1.1\r\n")?;
    for _ in 0..=MOST_HEADERS {
        if let Some(after) = rest.strip_prefix(b"\r\n") {
            return Some(input.len() - after.len());
        }
        let (name, value) = span(rest, |&byte| byte.is_ascii_alphanumeric() || byte == b'-')?;
        if matches!(name.first()?.to_ascii_lowercase(), b'c' | b'e' | b't') {
            return None;
        }
        let (_, end) = span(value.strip_prefix(b":")?, |byte| (b' '..=b'~').contains(byte))?;
        rest = end.strip_prefix(b"\r\n")?;
    }
    None
}

// Apart, so that the room for headers is not in the frame of a task that waits.
#[inline(never)]
fn parse_any(input: &[u8]) -> Result<Option<Head>, Refusal> {
    let mut headers = [const { MaybeUninit::uninit() }; MOST_HEADERS];
    let mut request = Request::new(&mut []);
    let length = match request.parse_with_uninit_headers(input, &mut headers) {
        Ok(Status::Complete(length)) => length,
        Ok(Status::Partial) => return Ok(None),
        Err(httparse::Error::TooManyHeaders) => return Err(Refusal::TooLarge),
        Err(_) => return Err(Refusal::Malformed),
    };
    let is_http_1_0 = request.version == Some(0);
    let (mut body, mut close, mut keep_alive, mut expects_continue) = (None, false, false, false);
    for header in request.headers.iter() {
        let is = |name: &str| header.name.eq_ignore_ascii_case(name);
        if is("connection") {
            close |= lists(header, "close");
            keep_alive |= lists(header, "keep-alive");
        } else if is("expect") {
            expects_continue = !is_http_1_0 && lists(header, "100-continue");
        } else if is("content-length") {
            frame(&mut body, number(header.value).map(Body::Length))?;
        } else if is("transfer-encoding") {
            let chunked =
                items(header).last().is_some_and(|last| last.eq_ignore_ascii_case(b"chunked"));
            frame(&mut body, (chunked && !is_http_1_0).then_some(Body::Chunked))?;
        }
    }
    Ok(Some(Head {
        length,
        body: body.unwrap_or(Body::Length(0)),
        is_head_method: request.method == Some("HEAD"),
        is_http_1_0,
        keep_alive: !close && (keep_alive || !is_http_1_0),
        expects_continue,
    }))
}

/// A body whose end is in doubt is refused: a proxy in front might see another end.
fn frame(body: &mut Option<Body>, said: Option<Body>) -> Result<(), Refusal> {
    match said {
        Some(said) if *body.get_or_insert(said) == said => Ok(()),
        _ => Err(Refusal::Malformed),
    }
}

fn items<'a>(header: &Header<'a>) -> impl Iterator<Item = &'a [u8]> {
    header.value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

fn lists(header: &Header<'_>, item: &str) -> bool {
    items(header).any(|listed| listed.eq_ignore_ascii_case(item.as_bytes()))
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}
