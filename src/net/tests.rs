//! Tests of sockets, most of which run on every driver.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::net::UnixStream,
    thread,
    time::Instant,
};

use super::*;
use crate::limits::RECEIVE_BUFFERS;

/// Returns the ring, the ring as it waits before Linux 6.15, monoio on io_uring, and monoio on epoll.
fn all_drivers() -> [Sockets; 4] {
    let ring = || Sockets::new(IoChoice::Ring).unwrap().0;
    let mut older_ring = ring();
    let Backend::Ring(backend) = &mut older_ring.0 else { unreachable!() };
    backend.can_disable_iowait = false;
    let (on_io_uring, driver) = Sockets::new(IoChoice::Monoio).unwrap();
    assert_eq!(driver, Driver::MonoioIoUring);
    [ring(), older_ring, on_io_uring, Sockets::on_monoio(monoio::Runtime::on_epoll().unwrap(), None)]
}

/// Passes each event to `handle`, and stops after the round in which it returns true. Panics after 30 seconds.
fn run(sockets: &mut Sockets, mut handle: impl FnMut(&mut Sockets, Event) -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    let mut events = Vec::new();
    let mut is_done = false;
    for round in 0.. {
        sockets.wait(Duration::from_millis(100), round % 2 == 0, &mut events).unwrap();
        events.drain(..).for_each(|event| is_done |= handle(sockets, event));
        assert!(Instant::now() < deadline);
        if is_done {
            return;
        }
    }
}

fn pair(sockets: &mut Sockets) -> (Key, UnixStream) {
    let (local, peer) = UnixStream::pair().unwrap();
    (sockets.add(local.into()), peer)
}

#[test]
fn more_than_the_buffers_hold_arrives_whole_and_in_order_through_pauses() {
    for mut sockets in all_drivers() {
        let stream = |key: Key| Vec::from_iter((0..RECEIVE_BUFFERS * 100).map(|index| (index / 7 + key) as u8));
        let mut received = vec![Vec::new(); 40];
        // These are TCP sockets, as a worker's are. On a Unix socket, some kernels' multishot receive misses the end.
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        for _ in 0..received.len() {
            let mut peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let key = sockets.add(listener.accept().unwrap().0.into());
            thread::spawn(move || peer.write_all(&stream(key)).unwrap());
        }
        let mut open = received.len();
        let mut random = fastrand::Rng::with_seed(1);
        run(&mut sockets, |sockets, event| {
            match event {
                Event::Received(key, chunk) => {
                    received[key].extend_from_slice(sockets.bytes(chunk));
                    sockets.set_receiving(key, random.u8(..) > 20);
                    sockets.set_receiving(key, true);
                }
                Event::Ended(_, Ok(())) => open -= 1,
                other => panic!("{other:?}"),
            }
            open == 0
        });
        assert!(received.iter().enumerate().all(|(key, bytes)| *bytes == stream(key)));
    }
}

#[test]
fn a_send_reports_once_when_all_has_gone_or_the_peer_has() {
    for mut sockets in all_drivers() {
        let (whole, mut reader) = pair(&mut sockets);
        let (cut, closing_peer) = pair(&mut sockets);
        let bytes = Vec::from_iter((0..4 << 20).map(|index: u32| (index / 3) as u8));
        sockets.send(whole, bytes.clone());
        sockets.send(cut, bytes.clone());
        let reader = thread::spawn(move || {
            std::io::copy(&mut closing_peer.take(1000), &mut std::io::sink()).unwrap();
            let mut all = Vec::new();
            reader.read_to_end(&mut all).map(|_| all).unwrap()
        });
        let mut sent = [None; 2];
        run(&mut sockets, |_, event| {
            if let Event::Sent(key, returned, length) = event {
                assert!(returned == bytes && sent[key].replace(length).is_none());
            }
            !sent.contains(&None)
        });
        assert!(sent[whole] == Some(bytes.len()) && (1000..bytes.len()).contains(&sent[cut].unwrap()), "{sent:?}");
        sockets.shut_down(whole, Shutdown::Write);
        assert!(reader.join().unwrap() == bytes);
    }
}

#[test]
fn a_paused_socket_and_a_closed_one_are_silent() {
    for mut sockets in all_drivers() {
        let (paused, mut paused_peer) = pair(&mut sockets);
        let (closed, mut closed_peer) = pair(&mut sockets);
        let mut events = Vec::new();
        let mut settle = |sockets: &mut Sockets| {
            (0..4).for_each(|_| sockets.wait(Duration::from_millis(5), false, &mut events).unwrap());
            assert!(events.is_empty(), "{events:?}");
        };
        sockets.send(closed, vec![0; 4 << 20]);
        settle(&mut sockets);
        sockets.set_receiving(paused, false);
        sockets.close(closed);
        settle(&mut sockets);
        assert!(closed_peer.read_to_end(&mut Vec::new()).unwrap() < 4 << 20);
        paused_peer.write_all(b"late").unwrap();
        drop(paused_peer);
        settle(&mut sockets);
        sockets.set_receiving(paused, true);
        run(
            &mut sockets,
            |sockets, event| matches!(event, Event::Received(_, chunk) if sockets.bytes(chunk) == b"late"),
        );
    }
}

#[test]
fn a_listener_reports_once_for_each_watch() {
    for mut sockets in all_drivers() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let _peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        for _ in 0..2 {
            sockets.watch(&listener, 7).unwrap();
            run(&mut sockets, |_, event| matches!(event, Event::Acceptable(7)));
            let mut events = Vec::new();
            sockets.wait(Duration::from_millis(5), false, &mut events).unwrap();
            assert!(events.is_empty());
        }
    }
}

#[test]
fn a_released_socket_has_every_byte_that_was_not_given_out() {
    for mut sockets in all_drivers() {
        let (key, mut peer) = pair(&mut sockets);
        let stream = Vec::from_iter((0..4 << 20).map(|index: u32| (index / 5) as u8));
        let mut received = Vec::new();
        let mut events = Vec::new();
        thread::scope(|scope| {
            let stream = &stream;
            scope.spawn(move || peer.write_all(stream).unwrap());
            let socket = loop {
                if let Some(socket) = sockets.release(key) {
                    break socket;
                }
                sockets.wait(Duration::from_millis(1), false, &mut events).unwrap();
                for event in events.drain(..) {
                    let Event::Received(_, chunk) = event else { panic!("{event:?}") };
                    received.extend_from_slice(sockets.bytes(chunk));
                    sockets.set_receiving(key, false);
                }
            };
            assert!(UnixStream::from(socket).read_to_end(&mut received).unwrap() > 0);
        });
        assert!(received == stream);
    }
}

#[test]
fn the_kernel_tells_how_long_bytes_have_waited() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let [mut sockets, ..] = all_drivers();
    let mut peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let key = sockets.add(listener.accept().unwrap().0.into());
    thread::sleep(Duration::from_millis(100));
    let sent = Instant::now();
    peer.write_all(b"request").unwrap();
    thread::sleep(Duration::from_millis(100));
    let waited = sockets.time_since_arrival(key);
    assert!(waited >= Duration::from_millis(50) && waited <= sent.elapsed() + Duration::from_millis(20), "{waited:?}");
}

#[test]
fn rounds_do_not_grow_under_a_backlog() {
    for mut sockets in all_drivers() {
        let mut peers = Vec::from_iter((0..240).map(|_| pair(&mut sockets).1));
        let mut events = Vec::new();
        let mut sizes = Vec::new();
        sockets.wait(Duration::ZERO, false, &mut events).unwrap();
        peers.iter_mut().for_each(|peer| peer.write_all(b"?").unwrap());
        for _ in 0..8 {
            sockets.wait(Duration::from_millis(100), true, &mut events).unwrap();
            let asking = Vec::from_iter(events.drain(..).filter_map(|event| match event {
                Event::Received(key, _) => Some(key),
                _ => None,
            }));
            for &key in &asking {
                sockets.send(key, b"!".into());
                peers[key].write_all(b"?").unwrap();
            }
            sizes.push(asking.len());
        }
        // The second round is the reference, because the first has no sends before it.
        assert!(sizes.iter().all(|size| (1..=sizes[1]).contains(size)), "{sizes:?}");
    }
}

#[test]
fn a_socket_that_always_has_bytes_does_not_keep_another_from_being_heard() {
    for mut sockets in all_drivers() {
        let (busy, mut busy_peer) = pair(&mut sockets);
        let (quiet, mut quiet_peer) = pair(&mut sockets);
        busy_peer.write_all(&[0; 100_000]).unwrap();
        let mut received = 0;
        run(&mut sockets, |sockets, event| {
            let Event::Received(key, chunk) = event else { panic!("{event:?}") };
            if key == busy {
                quiet_peer.write_all(b"?").unwrap();
                busy_peer.write_all(sockets.bytes(chunk)).unwrap();
                received += 1;
                assert!(received < 1000, "only the busy socket is read");
            }
            key == quiet
        });
    }
}

#[test]
fn an_idle_wait_sleeps_to_its_timeout_and_not_in_a_call_that_counts_as_iowait() {
    let thread = std::path::Path::new("/proc").join(std::fs::read_link("/proc/thread-self").unwrap());
    for mut sockets in all_drivers() {
        let (_, mut peer) = pair(&mut sockets);
        let call = thread.join("syscall");
        let observer = thread::spawn(move || {
            let sleeping_call = || {
                thread::sleep(Duration::from_millis(50));
                let words = std::fs::read_to_string(&call).unwrap();
                (words.trim() != "running").then_some(words)
            };
            let words = std::iter::repeat_with(sleeping_call).flatten().next().unwrap();
            peer.write_all(b"?").unwrap();
            words
        });
        let mut events = Vec::new();
        let mut rounds = 0;
        while events.is_empty() {
            sockets.wait(Duration::from_secs(20), false, &mut events).unwrap();
            rounds += 1;
        }
        assert!(rounds <= 3, "{rounds}");
        // The file has the call's number and then its arguments. The fourth of io_uring_enter is its flags.
        let call = observer.join().unwrap();
        let words = Vec::from_iter(call.split(' '));
        if words[0] == libc::SYS_io_uring_enter.to_string() {
            let flags = u32::from_str_radix(words[4].trim_start_matches("0x"), 16).unwrap();
            assert_ne!(flags & io_uring::EnterFlags::NO_IOWAIT.bits(), 0, "{call}");
        }
    }
}

#[test]
fn dropping_the_sockets_ends_their_connections() {
    for mut sockets in all_drivers() {
        let (_, mut peer) = pair(&mut sockets);
        sockets.wait(Duration::ZERO, false, &mut Vec::new()).unwrap();
        drop(sockets);
        peer.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        // A ring that is being torn down interrupts its thread, and `read_to_end` then tries again.
        assert_eq!(peer.read_to_end(&mut Vec::new()).unwrap(), 0);
    }
}

#[test]
fn a_socket_that_epoll_refuses_is_reported_as_broken() {
    let mut sockets = Sockets::on_monoio(monoio::Runtime::on_epoll().unwrap(), None);
    let key = sockets.add(tempfile::tempfile().unwrap().into());
    sockets.send(key, b"reply".into());
    let mut events = Vec::new();
    sockets.wait(Duration::from_secs(20), false, &mut events).unwrap();
    assert!(matches!(events[..], [Event::Ended(_, Err(_)), Event::Sent(_, _, 0)]), "{events:?}");
    sockets.shut_down(key, Shutdown::Both);
    sockets.close(key);
    sockets.wait(Duration::ZERO, false, &mut events).unwrap();
    assert_eq!(pair(&mut sockets).0, key);
}
