//! The admin listener's life: bound or inherited, opened, and closed for a successor.

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use tokio::{sync::oneshot, task::JoinHandle, time::timeout};

use crate::{
    admin::{self, Ready},
    control::{Control, Predecessor},
    edge,
};

/// How long its open connections are still answered, once a successor has the listener itself.
const PARTING_TIME: Duration = Duration::from_secs(1);

pub struct AdminListener {
    ready: Arc<Ready>,
    open: Option<oneshot::Sender<()>>,
    close: Option<oneshot::Sender<()>>,
    task: JoinHandle<()>,
}

impl AdminListener {
    /// Call it within a runtime. Also returns the socket, to offer to a successor.
    pub fn start(address: SocketAddr, predecessor: Option<&mut Predecessor>) -> Result<(Self, TcpListener)> {
        let inherited = predecessor.and_then(|old| old.take_admin_listener(address));
        let ((open, opened), (close, closed), is_inherited) =
            (oneshot::channel(), oneshot::channel(), inherited.is_some());
        let socket = inherited.map_or_else(|| edge::bind_alone(address), Ok)?;
        socket.set_nonblocking(true)?;
        let ready = Arc::new(Ready::empty());
        let serving = admin::serve(socket.try_clone()?.try_into()?, ready.clone(), closed);
        let task = tokio::spawn(async move {
            // The predecessor answers on it until it has handed over.
            if !is_inherited || opened.await.is_ok() {
                serving.await;
            }
        });
        Ok((Self { ready, open: Some(open), close: Some(close), task }, socket))
    }

    pub fn open(&mut self, control: Arc<Control>) {
        self.ready.store(Some(control));
        let _ = self.open.take().map(|open| open.send(()));
    }

    pub fn close(&mut self) {
        let _ = self.close.take().map(|close| close.send(()));
    }

    pub async fn part(self) {
        let _ = timeout(PARTING_TIME, self.task).await;
    }
}
