//! Fuzzes JSON requests, tracking calls and id sync calls. A JSON request always gets a well-formed reply, and a cookie
//! cannot inject text into a reply's header.

use std::path::Path;

use rta_edge::internals::{
    decide::Verdict,
    http::{Event, Framer},
    limits,
    media::{self, MediumRequest, ReplyError, SyncCall, TrackingCall},
};

use super::Target;

pub const TARGET: Target = Target {
    name: "calls",
    check,
    seeds,
    words: "\"uid\":~\"oaid_md5\":~\"openid\":~\"ip\":~\"os\":~\"experiments\":~\"test\":~null~[~]~uid=~; ~&id=~&tags=~%0d%0a~&caid=",
    longest_input: 512,
};

fn seeds() -> Vec<Vec<u8>> {
    vec![
        r#"{"id":"r","uid":[7,"u"],"os":"iOS","ip":"::1","experiments":[1],"test":true}"#.into(),
        "GET /sync/t/p?id=a&tags=1,2&expires=9&sig=00 HTTP/1.1\r\nCookie: a=b; uid=c\r\n\r\n".into(),
    ]
}

fn check(input: &[u8], _: &Path) -> bool {
    let json = media::adapter_named("json").unwrap();
    let query = json.decode(input);
    let mut reply = Vec::new();
    match &query {
        Some(query) => json.encode(query, &Verdict::default(), true, &mut reply),
        None => json.encode_invalid(&MediumRequest::of_body(input), &mut reply),
    }
    let judged = json.check_reply(&reply, query.as_ref().map_or(&[], |query| &query.id), &[]);
    assert_eq!(judged, if query.is_some() { Ok(false) } else { Err(ReplyError::ReportsError) });
    let all_ids = query.iter().map(|query| query.ids.clone()).chain(TrackingCall::read(input).map(|call| call.ids));
    assert!(all_ids.into_iter().all(|ids| ids.all().len() <= limits::LISTED_IDS));

    let Ok(Some(Event::Request(head, body))) = Framer::default().next(&mut &input[..]) else { return query.is_some() };
    let request = head.request(&body);
    let sync = SyncCall::read(request.path, request.query, &request.headers.all("cookie"));
    assert!(!sync.as_ref().and_then(|call| call.uid.as_ref()).is_some_and(|uid| uid.contains(['\r', '\n', ';'])));
    query.is_some() || sync.is_some()
}
