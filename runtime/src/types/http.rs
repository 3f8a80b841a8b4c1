//! `ETag` and `If-Match`, as RFC 9110 defines them.

use http::header::IF_MATCH;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::tag::{Expected, Tag};

/// Each tag can cost a statement, so a request may not bring more than this.
const MAX_TAGS: usize = 32;

/// Why a request names no version to check.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IfMatchError {
    /// The request has no `If-Match` header.
    #[error("the request has no If-Match header; send the ETag that came with the resource")]
    Missing,
    /// The header is neither `*` nor a list of at most 32 entity tags.
    #[error("If-Match must be * or a list of at most {MAX_TAGS} entity tags in double quotes")]
    Malformed,
}

impl IfMatchError {
    /// The status to answer with: 428 or 400.
    pub fn status(self) -> StatusCode {
        match self {
            Self::Missing => StatusCode::PRECONDITION_REQUIRED,
            Self::Malformed => StatusCode::BAD_REQUEST,
        }
    }
}

impl Tag {
    /// The tag as the value of a strong `ETag` header.
    pub fn etag(&self) -> HeaderValue {
        // Digits, dots and minus signs are always valid; the fallback matches no row.
        HeaderValue::try_from(format!("\"{self}\"")).unwrap_or(HeaderValue::from_static("\"\""))
    }
}

impl Expected {
    /// Reads a request's `If-Match` headers.
    ///
    /// Weak tags and tags that are not ours match no row, so the write fails as stale: answer that with 412.
    pub fn if_match(headers: &HeaderMap) -> Result<Self, IfMatchError> {
        let lines: Vec<_> =
            headers.get_all(IF_MATCH).iter().map(|line| line.as_bytes().trim_ascii()).collect();
        match lines[..] {
            [] => return Err(IfMatchError::Missing),
            [b"*"] => return Ok(Self::Any),
            _ => {}
        }
        let (mut tags, mut seen) = (Vec::new(), 0);
        for mut rest in lines {
            while let Some(start) = rest.iter().position(|byte| !b", \t".contains(byte)) {
                let (strong, after) = entity_tag(&rest[start..]).ok_or(IfMatchError::Malformed)?;
                tags.extend(strong.and_then(|text| str::from_utf8(text).ok()?.parse::<Tag>().ok()));
                (rest, seen) = (after, seen + 1);
                if seen > MAX_TAGS {
                    return Err(IfMatchError::Malformed);
                }
            }
        }
        Ok(Self::OneOf(tags))
    }
}

/// Splits one entity tag off a list, and gives its text if it is strong.
fn entity_tag(list: &[u8]) -> Option<(Option<&[u8]>, &[u8])> {
    let weak = list.strip_prefix(b"W/");
    let quoted = weak.unwrap_or(list).strip_prefix(b"\"")?;
    let (text, rest) = quoted.split_at(quoted.iter().position(|&byte| byte == b'"')?);
    let rest = rest[1..].trim_ascii_start();
    let valid = text.iter().all(|&byte| byte > b' ') && rest.first().is_none_or(|&byte| byte == b',');
    valid.then_some((weak.is_none().then_some(text), rest))
}
