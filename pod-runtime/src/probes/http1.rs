//! Reads an HTTP/1 reply, accepting and refusing what Go's `net/http` does.
//!
//! hyper is not used, because it accepts a different set of replies. It refuses a reply that comes
//! before the request, as one from `nc` does, a doubled space in the status line and a space in a
//! header's name, and it accepts transfer encodings that Go refuses. In each case the probe's
//! result would differ from the kubelet's.

use std::io::ErrorKind;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// For all the headers of a reply. Go allows 10 MiB, and every probe on the node could hold that
/// much.
const MAX_HEAD_BYTES: u64 = 1 << 20;
/// Go's `maxLineLength`, which limits a chunk's size line. Go's read buffer limits trailers to as
/// much.
const MAX_CHUNK_LINE_BYTES: u64 = 4096;

pub(super) struct Head {
    pub status: u16,
    pub location: String,
    pub framing: Framing,
}

#[derive(Clone, Copy)]
pub(super) enum Framing {
    Length(u64),
    Chunked,
    UntilClose,
}

/// Reads up to the body, passing over interim replies.
pub(super) async fn read_head(reader: &mut (impl AsyncBufRead + Unpin)) -> Result<Head> {
    let reader = &mut reader.take(MAX_HEAD_BYTES);
    loop {
        let (version, status) =
            status_line(&read_line(reader).await?).context("the reply is not HTTP")?;
        let headers = read_headers(reader).await?;
        if (100..200).contains(&status) && status != 101 {
            continue;
        }
        let all = |wanted: &str| -> Vec<&str> {
            let named = headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
            named.map(|(_, value)| value.as_str()).collect()
        };
        let encodings = if version >= (1, 1) { all("transfer-encoding") } else { Vec::new() };
        let framing = framing(status, &encodings, &all("content-length"))?;
        let location = all("location").first().copied().unwrap_or_default().into();
        return Ok(Head { status, location, framing });
    }
}

/// Reads the body until it ends, or `limit` bytes of it have come.
pub(super) async fn skip_body(
    reader: &mut (impl AsyncBufRead + Unpin),
    framing: Framing,
    mut limit: u64,
) -> Result<()> {
    match framing {
        Framing::Length(length) => skip(reader, length.min(limit)).await,
        Framing::UntilClose => {
            match tokio::io::copy_buf(&mut reader.take(limit), &mut tokio::io::sink()).await {
                // Many TLS servers close with no `close_notify`.
                Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error.into()),
                _ => Ok(()),
            }
        }
        Framing::Chunked => loop {
            let size = chunk_size(reader).await?;
            if size == 0 {
                return read_headers(&mut reader.take(MAX_CHUNK_LINE_BYTES)).await.map(drop);
            }
            skip(reader, size.min(limit)).await?;
            limit = limit.saturating_sub(size);
            if limit == 0 {
                return Ok(());
            }
            ensure!(reader.read_u16().await?.to_be_bytes() == *b"\r\n", "a chunk is too long");
        },
    }
}

fn status_line(line: &str) -> Option<((u32, u32), u16)> {
    let (version, rest) = line.strip_prefix("HTTP/")?.split_once(' ')?;
    let [major, b'.', minor] = *version.as_bytes() else { return None };
    let version = (char::from(major).to_digit(10)?, char::from(minor).to_digit(10)?);
    let code = rest.trim_start_matches(' ').split(' ').next().filter(|code| code.len() == 3)?;
    Some((version, code.parse().ok()?))
}

async fn read_headers(reader: &mut (impl AsyncBufRead + Unpin)) -> Result<Vec<(String, String)>> {
    const BLANKS: [char; 2] = [' ', '\t'];
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~ ".contains(c);
    let mut headers: Vec<(String, String)> = Vec::new();
    loop {
        let line = read_line(reader).await?;
        ensure!(!line.contains(|c: char| c.is_ascii_control() && c != '\t'), "malformed header");
        if line.is_empty() {
            return Ok(headers);
        } else if line.starts_with(BLANKS) {
            let (_, value) = headers.last_mut().context("malformed header")?;
            value.extend([if value.is_empty() { "" } else { " " }, line.trim_matches(BLANKS)]);
        } else {
            let is_name = |name: &str| !name.is_empty() && name.chars().all(is_in_name);
            let header = line.split_once(':').filter(|(name, _)| is_name(name));
            let (name, value) = header.context("malformed header")?;
            headers.push((name.into(), value.trim_matches(BLANKS).into()));
        }
    }
}

/// Go's `parseTransferEncoding` and `fixLength`.
fn framing(status: u16, encodings: &[&str], lengths: &[&str]) -> Result<Framing> {
    let is_chunked = match encodings {
        [] => false,
        [only] if only.eq_ignore_ascii_case("chunked") => true,
        _ => bail!("unsupported Transfer-Encoding"),
    };
    ensure!(lengths.iter().all(|length| *length == lengths[0]), "conflicting Content-Length");
    let length = lengths.first().map(|text| number(text, 10).context("malformed Content-Length"));
    Ok(match (status, length.transpose()?) {
        (101 | 204 | 304, _) => Framing::Length(0),
        _ if is_chunked => Framing::Chunked,
        (_, length) => length.map_or(Framing::UntilClose, Framing::Length),
    })
}

async fn chunk_size(reader: &mut (impl AsyncBufRead + Unpin)) -> Result<u64> {
    let mut line = String::new();
    reader.take(MAX_CHUNK_LINE_BYTES).read_line(&mut line).await?;
    let size = line.strip_suffix("\r\n").and_then(|line| line.trim_end().split(';').next());
    size.and_then(|size| number(size, 16)).context("malformed chunk size")
}

fn number(digits: &str, radix: u32) -> Option<u64> {
    u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}

/// A line may end in a bare line feed.
async fn read_line(reader: &mut (impl AsyncBufRead + Unpin)) -> Result<String> {
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line).await?;
    let line = line.strip_suffix(b"\n").context("the headers are cut short, or over 1 MiB")?;
    Ok(String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(line)).into())
}

async fn skip(reader: &mut (impl AsyncBufRead + Unpin), bytes: u64) -> Result<()> {
    let skipped = tokio::io::copy_buf(&mut reader.take(bytes), &mut tokio::io::sink()).await?;
    ensure!(skipped == bytes, "the body is cut short");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The status, or the part of the reply that is refused.
    async fn outcome(reply: &str) -> String {
        let reader = &mut reply.as_bytes();
        let Ok(head) = read_head(reader).await else { return "head".into() };
        skip_body(reader, head.framing, 10)
            .await
            .map_or("body".into(), |()| head.status.to_string())
    }

    #[tokio::test]
    async fn replies_are_judged_as_go_judges_them() {
        let ok = |rest: &str| format!("HTTP/1.1 200 OK\r\n{rest}");
        let chunked = |body: &str| ok(&format!("Transfer-Encoding: Chunked\r\n\r\n{body}"));
        for (reply, expected) in [
            ("HTTP/1.0 200\n\nfine".into(), "200"),
            ("HTTP/2.0  204 \nContent-Length: 5\n\n".into(), "204"),
            ("HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 503 No\r\n\r\n".into(), "503"),
            ("HTTP/1.0 200 OK\nTransfer-Encoding: chunked\n\nplain".into(), "200"),
            ("HTTP/1 200 OK\n\n".into(), "head"),
            ("\nHTTP/1.1 200 OK\n\n".into(), "head"),
            ("fine\n".into(), "head"),
            (ok(""), "head"),
            (ok("Served by : é\r\n and more\r\n\r\n"), "200"),
            (ok(&format!("{}\r\n", "Set-Cookie: a\r\n".repeat(5000))), "200"),
            (ok(&"a: b\r\n".repeat(200_000)), "head"),
            (ok("no colon\r\n\r\n"), "head"),
            (ok("Transfer-Encoding: identity\r\n\r\n"), "head"),
            (ok("Content-Length: 1\r\nContent-Length: 1\r\n\r\nmore"), "200"),
            (ok("Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"), "head"),
            (ok("Content-Length: -1\r\n\r\n"), "head"),
            (ok("Content-Length: 3\r\n\r\nab"), "body"),
            (ok("Content-Length: 99\r\n\r\nten of them"), "200"),
            (chunked("2;x=y\r\nab\r\n0\r\nA: b\r\n\r\n"), "200"),
            (chunked("ff\r\nten of them"), "200"),
            (chunked("2\r\nab\r\n"), "body"),
            (chunked("plain\r\n"), "body"),
        ] {
            assert_eq!(outcome(&reply).await, expected, "{:?}", &reply[..reply.len().min(99)]);
        }
    }
}
