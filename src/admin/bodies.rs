//! The bodies of requests to the admin listener.

use std::io::{BufRead, BufReader, Read};

use bytes::Buf;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{
    StatusCode,
    body::{Body, Incoming},
};

use super::{
    paths,
    replies::{Refusal, bad_request},
};
use crate::{
    audience::import::Cell,
    device::{Digest, IdType},
    limits,
    text::{self, quoted},
};

pub async fn read(body: Incoming, most: usize) -> Result<impl Read, Refusal> {
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("this body may have at most {most} bytes"));
    if body.size_hint().lower() > most as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(limits::ADMIN_BODY_TIME, Limited::new(body, most).collect()).await {
        Ok(Ok(body)) => Ok(body.aggregate().reader()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err((StatusCode::BAD_REQUEST, format!("the body was cut short: {error}"))),
        Err(_) => Err((StatusCode::REQUEST_TIMEOUT, format!("the body took over {:?}", limits::ADMIN_BODY_TIME))),
    }
}

/// The distinct ids in order, each as `keep` makes it, and the number of junk ids. One bad line refuses the whole batch.
pub fn ids<T: Ord>(body: impl Read, query: &str, keep: impl Fn(Digest) -> T) -> Result<(Vec<T>, usize), Refusal> {
    let [id_type] = paths::parameters(query, ["id_type"])?;
    let id_type = id_type.map(|name| name.parse::<IdType>()).transpose().map_err(bad_request)?;
    let (mut ids, mut junk, mut number) = (Vec::new(), 0, 0);
    for line in BufReader::new(text::decoded(body)).lines() {
        for line in line.map_err(bad_request)?.split('\r') {
            number += 1;
            match Cell::read(line, id_type) {
                Cell::Id(digest) | Cell::Odd(digest, _) => ids.push(keep(digest)),
                Cell::Junk => junk += 1,
                Cell::Blank | Cell::Heading => {}
                Cell::Bad(cause) => {
                    let cause = cause.to_string().replace("--id-type", "?id_type=");
                    return Err(bad_request(format!(
                        "line {number}: {} {cause}; nothing was written",
                        quoted(line.trim())
                    )));
                }
            }
        }
    }
    ids.sort_unstable();
    ids.dedup();
    Ok((ids, junk))
}
