//! Tests of passing tracking calls on to a vendor, which is a listener on loopback.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::mpsc,
    time::Duration,
};

use super::*;

#[test]
fn each_call_reaches_the_vendor_with_its_values_and_is_tried_again_but_never_redirected() {
    let vendor = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = vendor.local_addr().unwrap();
    let (sender, calls) = mpsc::channel();
    std::thread::spawn(move || {
        for (status, stream) in [503, 200, 302, 404].into_iter().zip(vendor.incoming()) {
            let mut stream = stream.unwrap();
            let head =
                Vec::from_iter(BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
            write!(
                stream,
                "HTTP/1.1 {status} X\r\nLocation: /elsewhere\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
            )
            .unwrap();
            sender.send(head[0].split(' ').nth(1).unwrap().to_owned()).unwrap();
        }
    });
    let policy = format!(
        "{POLICY}\nforward.tencent.click = 'http://{host}/c?app=1&d=__HASH_OAID__&cb=__CALLBACK__'
        strategies.own = {{ ids.tencent = 'own', audience = '*', forward.tencent.click = 'http://{host}/own?ip=__IP__' }}"
    );
    let node =
        shop(&Setup::default(), &policy).with_settings("", &format!("[forwarding]\nhosts = ['{host}']")).started();
    let links = node.run_ok(&words("links --tenant shop --channel tencent https://rta.example.com")).stdout;
    assert!(
        links.ends_with("&fw_CALLBACK=__CALLBACK__&fw_HASH_OAID=__HASH_OAID__&fw_IP=__IP__\n")
            && links.matches("fw_").count() == 3
    );
    let next = || calls.recv_timeout(Duration::from_secs(20)).unwrap();

    node.run_ok(&words("people erase --tenant shop uid=ann"));
    track(&node, "tencent/click?strategy=brand&oaid=ann-phone&fw_HASH_OAID=erased");
    track(&node, "tencent/impression?strategy=brand&fw_HASH_OAID=impression");
    assert_eq!(node.connect().track("tencent/click?key=wrong&strategy=brand&fw_HASH_OAID=forged"), 1);
    track(&node, "tencent/click?strategy=brand&fw_HASH_OAID=abc&fw_CALLBACK=http%3A%2F%2Fm%2F%3Fa%3D1%26b");
    assert_eq!([next(), next()], ["/c?app=1&d=abc&cb=http%3A%2F%2Fm%2F%3Fa%3D1%26b"; 2]);
    track(&node, "tencent/click?strategy=__RTA_OUT_TARGET_ID__&fw_HASH_OAID=no-rta");
    assert_eq!(next(), "/c?app=1&d=no-rta&cb=__CALLBACK__");
    track(&node, "tencent/click?strategy=own&fw_IP=10.0.0.1");
    assert_eq!(next(), "/own?ip=10.0.0.1");
    wait_for("the last call to end", || node.metric("rta_forwarding_backlog", &[]) == 0);
    assert_eq!(
        ["sent", "refused", "failed"].map(|result| node.metric("rta_forwarded_calls_total", &[result])),
        [2, 1, 0]
    );
}
