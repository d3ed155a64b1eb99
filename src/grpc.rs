//! Unary gRPC calls, for the few messages of the CRI and of etcd that are declared by hand so that building
//! needs no `protoc`.

use std::time::Duration;

use tonic::Status;
use tonic::transport::Channel;

pub async fn call<Q, A>(channel: &Channel, method: String, request: Q, deadline: Duration) -> Result<A, Status>
where
    Q: prost::Message + 'static,
    A: prost::Message + Default + 'static,
{
    let exchange = async {
        let path = method.parse().map_err(|_| Status::internal("not a method's path"))?;
        let mut client = tonic::client::Grpc::new(channel.clone()).max_decoding_message_size(16 << 20);
        client.ready().await.map_err(|error| Status::unavailable(crate::error::root_cause(&error)))?;
        Ok(client.unary(tonic::Request::new(request), path, tonic_prost::ProstCodec::default()).await?.into_inner())
    };
    let late = |_| Status::deadline_exceeded(format!("no answer within {} s", deadline.as_secs()));
    tokio::time::timeout(deadline, exchange).await.map_err(late)?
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
