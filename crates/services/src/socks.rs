//! The opening of a SOCKS5 connection (RFC 1928): `CONNECT`, with no authentication.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use stockade_policy::Host;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::connection::Failure;

const GREETING_TIMEOUT: Duration = Duration::from_secs(60);

const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const NO_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

#[derive(Clone, Copy)]
enum Reply {
    Succeeded = 0,
    Failed = 1,
    NotAllowed = 2,
    Unreachable = 4,
    NoSuchCommand = 7,
    NoSuchAddressType = 8,
}

/// Reads where the client wants to go, and no byte more. On an error, the client has had its answer.
pub(crate) async fn greet(stream: &mut TcpStream) -> io::Result<(Host, u16)> {
    timeout(GREETING_TIMEOUT, read_request(stream)).await?
}

/// Tells the client whether it is connected.
pub(crate) async fn reply(stream: &mut TcpStream, result: Result<(), &Failure>) -> io::Result<()> {
    let reply = match result {
        Ok(()) => Reply::Succeeded,
        Err(Failure::Denied(_)) => Reply::NotAllowed,
        Err(Failure::Unreachable(_)) => Reply::Unreachable,
    };
    send(stream, reply).await
}

async fn read_request(stream: &mut TcpStream) -> io::Result<(Host, u16)> {
    if stream.read_u8().await? != VERSION || !counted(stream).await?.contains(&NO_AUTHENTICATION) {
        stream.write_all(&[VERSION, NO_METHOD]).await?;
        return Err(io::ErrorKind::InvalidData.into());
    }
    stream.write_all(&[VERSION, NO_AUTHENTICATION]).await?;
    let [version, command, _, kind] = fixed(stream).await?;
    let host = match kind {
        IPV4 => Some(IpAddr::from(fixed::<4>(stream).await?).into()),
        IPV6 => Some(IpAddr::from(fixed::<16>(stream).await?).into()),
        NAME => String::from_utf8(counted(stream).await?).ok().and_then(|name| name.parse().ok()),
        _ => return refuse(stream, Reply::NoSuchAddressType).await,
    };
    let port = stream.read_u16().await?;
    match (version, command, host) {
        (VERSION, CONNECT, Some(host)) => Ok((host, port)),
        (VERSION, _, Some(_)) => refuse(stream, Reply::NoSuchCommand).await,
        _ => refuse(stream, Reply::Failed).await,
    }
}

async fn fixed<const N: usize>(stream: &mut TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

/// Bytes that follow their count.
async fn counted(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

async fn refuse<T>(stream: &mut TcpStream, reply: Reply) -> io::Result<T> {
    send(stream, reply).await?;
    Err(io::ErrorKind::InvalidData.into())
}

/// The address that we connect from is left at zero: the box has no need to know it.
async fn send(stream: &mut TcpStream, reply: Reply) -> io::Result<()> {
    stream.write_all(&[VERSION, reply as u8, 0, IPV4, 0, 0, 0, 0, 0, 0]).await
}
