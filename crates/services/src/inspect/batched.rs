//! Sends HTTP/2 frames to the program in batches. The h2 crate flushes after each frame of data, which
//! would be a system call, and a wake-up of the program, for every 16 KiB or less.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

use crate::lock;
use crate::proxy::CHUNK_BYTES;
use crate::proxy::client::Tls;

/// A stream that ignores `flush`. Whatever writes to it must be run by [`Batched::drive`].
#[derive(Clone)]
pub(super) struct Batched(Arc<Mutex<BufWriter<Tls>>>);

impl Batched {
    pub(super) fn new(stream: Tls) -> Batched {
        Batched(Arc::new(Mutex::new(BufWriter::with_capacity(CHUNK_BYTES, stream))))
    }

    /// Runs `writer` until it ends or the stream fails, and flushes each time that it has to wait.
    pub(super) async fn drive(&self, mut writer: Pin<&mut impl Future>) {
        poll_fn(|context| {
            let ended = writer.as_mut().poll(context).is_ready();
            let broken = matches!(Pin::new(&mut *lock(&self.0)).poll_flush(context), Poll::Ready(Err(_)));
            if ended || broken { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

impl AsyncRead for Batched {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut *lock(&self.0)).poll_read(context, buffer)
    }
}

impl AsyncWrite for Batched {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *lock(&self.0)).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *lock(&self.0)).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *lock(&self.0)).poll_shutdown(context)
    }
}
