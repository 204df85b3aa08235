//! The stack's way out over TLS, to a registrar or to a peer whose own connection has closed. It trusts what the
//! system trusts.

use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use rsipstack::platform::tls::{TlsClientConfig, TlsConnector, TlsStream};
use rustls_platform_verifier::ConfigVerifierExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::sync::Mutex;

pub struct Connector;

type ClientStream = tokio_rustls::client::TlsStream<TcpStream>;

struct Connection {
    reader: Mutex<ReadHalf<ClientStream>>,
    writer: Mutex<WriteHalf<ClientStream>>,
    local: SocketAddr,
}

#[async_trait]
impl TlsConnector for Connector {
    async fn connect(
        &self,
        config: &TlsClientConfig,
        address: SocketAddr,
    ) -> rsipstack::Result<Box<dyn TlsStream>> {
        let connect = async {
            let tls =
                tokio_rustls::TlsConnector::from(Arc::new(rustls::ClientConfig::with_platform_verifier()?));
            let stream = TcpStream::connect(address).await?;
            let local = stream.local_addr()?;
            let (reader, writer) = tokio::io::split(
                tls.connect(config.server_name.trim_matches(['[', ']']).to_owned().try_into()?, stream)
                    .await?,
            );
            anyhow::Ok(Connection { reader: reader.into(), writer: writer.into(), local })
        };
        let failed = |error| rsipstack::Error::Error(format!("cannot open TLS to {address}: {error:#}"));
        Ok(Box::new(connect.await.map_err(failed)?))
    }
}

#[async_trait]
impl TlsStream for Connection {
    async fn recv(&self) -> rsipstack::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        self.reader.lock().await.read_buf(&mut bytes).await?;
        Ok(bytes)
    }

    async fn send_all(&self, bytes: Vec<u8>) -> rsipstack::Result<()> {
        let mut writer = self.writer.lock().await;
        writer.write_all(&bytes).await?;
        Ok(writer.flush().await?)
    }

    async fn shutdown(&self) -> rsipstack::Result<()> {
        Ok(self.writer.lock().await.shutdown().await?)
    }

    fn local_addr(&self) -> rsipstack::Result<SocketAddr> {
        Ok(self.local)
    }
}
