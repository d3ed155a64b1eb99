//! gRPC calls, for the few messages of the CRI and of etcd that are declared by hand so that building
//! needs no `protoc`.

use std::time::Duration;

use futures::Stream;
use tonic::Status;
use tonic::client::Grpc;
use tonic::transport::Channel;

async fn open(channel: &Channel, method: String) -> Result<(Grpc<Channel>, http::uri::PathAndQuery), Status> {
    let path = method.parse().map_err(|_| Status::internal("not a method's path"))?;
    let mut client = Grpc::new(channel.clone()).max_decoding_message_size(16 << 20);
    client.ready().await.map_err(|error| Status::unavailable(crate::error::root_cause(&error)))?;
    Ok((client, path))
}

async fn within<T>(deadline: Duration, answer: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let late = |_| Status::deadline_exceeded(format!("no answer within {} s", deadline.as_secs()));
    tokio::time::timeout(deadline, answer).await.map_err(late)?
}

pub async fn call<Q, A>(channel: &Channel, method: String, request: Q, deadline: Duration) -> Result<A, Status>
where
    Q: prost::Message + 'static,
    A: prost::Message + Default + 'static,
{
    let exchange = async {
        let (mut client, path) = open(channel, method).await?;
        Ok(client.unary(tonic::Request::new(request), path, tonic_prost::ProstCodec::default()).await?.into_inner())
    };
    within(deadline, exchange).await
}

/// A call that is answered in parts. The deadline holds for each.
pub async fn stream<Q, A>(
    channel: &Channel,
    method: String,
    request: Q,
    deadline: Duration,
) -> Result<impl Stream<Item = Result<A, Status>>, Status>
where
    Q: prost::Message + 'static,
    A: prost::Message + Default + 'static,
{
    let opening = async {
        let (mut client, path) = open(channel, method).await?;
        client.server_streaming(tonic::Request::new(request), path, tonic_prost::ProstCodec::default()).await
    };
    let parts = within(deadline, opening).await?.into_inner();
    Ok(futures::stream::try_unfold(parts, move |mut parts| async move {
        Ok(within(deadline, parts.message()).await?.map(|part| (part, parts)))
    }))
}

/// What went wrong, in the words of the server or of the socket.
pub fn cause(status: &Status) -> String {
    std::error::Error::source(status).map_or_else(|| status.message().to_owned(), crate::error::root_cause)
}

/// Declares messages by field number, wire type, name and type.
macro_rules! messages {
    ($($name:ident { $($tag:literal [$($wire:tt)*] $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name { $(#[prost($($wire)*, tag = $tag)] pub $field: $type,)* }
    )*};
}
pub(crate) use messages;
