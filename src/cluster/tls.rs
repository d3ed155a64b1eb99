//! Seeing which certificate a server shows.

use std::error::Error;
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use kube::client::ConfigExt;

const DEADLINE: Duration = Duration::from_secs(5);

fn handshake(url: &str) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
    let mut config = kube::Config::new(url.parse()?);
    (config.accept_invalid_certs, config.root_cert) = (true, Some(Vec::new()));
    let authority = config.cluster_url.authority().ok_or("it has no host")?;
    let address = authority.as_str().to_socket_addrs()?.next().ok_or("it has no address")?;
    let mut socket = TcpStream::connect_timeout(&address, DEADLINE)?;
    socket.set_read_timeout(Some(DEADLINE))?;
    let mut connection = rustls::ClientConnection::new(Arc::new(config.rustls_client_config()?), address.ip().into())?;
    connection.complete_io(&mut socket)?;
    Ok(connection.peer_certificates().and_then(<[_]>::first).ok_or("it shows no certificate")?.to_vec())
}

/// The certificate, as DER, whether or not anyone vouches for it.
pub async fn served_certificate(url: &str) -> Result<Vec<u8>, String> {
    let url = url.to_owned();
    let attempt = tokio::task::spawn_blocking(move || handshake(&url).map_err(|error| format!("{url}: {error}")));
    attempt.await.expect("a handshake does not panic")
}
