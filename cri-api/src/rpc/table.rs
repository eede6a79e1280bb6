//! Turns the generated table of RPCs into the three enums that have a variant for each.

macro_rules! rpcs {
    ($(
        $(#[$docs:meta])*
        $name:ident($request:ty) -> $reply:ty {
            service: $service:ident, streaming: $streaming:literal, read_only: $read_only:literal,
            path: $path:literal,
        }
    )*) => {
        use bytes::Bytes;
        use $crate::message::Message as _;
        use $crate::rpc::raw::RawRequest;
        use $crate::rpc::reply::{Encoded, Reply};
        use $crate::rpc::service::Service;

        /// One of the RPCs that this version of the crate knows.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Rpc {
            $($(#[$docs])* $name,)*
        }

        impl Rpc {
            /// Every RPC. The list grows with the schema.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The name in the schema, such as `RunPodSandbox`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)* }
            }

            /// The gRPC path, such as `/runtime.v1.RuntimeService/RunPodSandbox`.
            pub const fn path(self) -> &'static str {
                match self { $(Self::$name => $path,)* }
            }

            /// The RPC with this gRPC path.
            pub fn from_path(path: &str) -> Option<Self> {
                match path {
                    $($path => Some(Self::$name),)*
                    _ => None,
                }
            }

            /// The service that it belongs to.
            pub const fn service(self) -> Service {
                match self { $(Self::$name => Service::$service,)* }
            }

            /// Whether it answers with a stream.
            pub const fn is_streaming(self) -> bool {
                match self { $(Self::$name => $streaming,)* }
            }

            /// Whether it changes nothing and runs nothing, and so is safe to repeat.
            pub const fn is_read_only(self) -> bool {
                match self { $(Self::$name => $read_only,)* }
            }
        }

        /// The request of any RPC.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Request {
            $($(#[$docs])* $name($request),)*
            /// An RPC from a newer schema.
            Unrecognized(RawRequest),
        }

        impl Request {
            fn identify(&self) -> Result<Rpc, &RawRequest> {
                match self {
                    $(Self::$name(_) => Ok(Rpc::$name),)*
                    Self::Unrecognized(raw) => Err(raw),
                }
            }

            /// The RPC, unless it is unrecognized.
            pub fn rpc(&self) -> Option<Rpc> {
                self.identify().ok()
            }

            /// The gRPC path.
            pub fn path(&self) -> &str {
                self.identify().map_or_else(RawRequest::path, |rpc| rpc.path())
            }

            /// The service that the RPC belongs to.
            pub fn service(&self) -> Service {
                self.identify().map_or_else(RawRequest::service, Rpc::service)
            }

            /// The protobuf form of the message.
            pub fn encode(&self) -> Bytes {
                match self {
                    $(Self::$name(message) => message.to_bytes(),)*
                    Self::Unrecognized(raw) => raw.body().clone(),
                }
            }

            /// Reads the message that arrived for a gRPC path.
            ///
            /// # Errors
            /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the message is malformed;
            /// [`Unimplemented`](crate::ErrorKind::Unimplemented) if the path is outside the two
            /// services.
            pub fn decode(path: &str, body: Bytes) -> Result<Self> {
                let Some(rpc) = Rpc::from_path(path) else {
                    return RawRequest::new(path, body).map(Self::Unrecognized);
                };
                match rpc { $(Rpc::$name => <$request>::from_bytes(&body).map(Self::$name),)* }
                    .map_err(|error| error.with_rpc(rpc))
            }
        }

        /// The reply to any RPC.
        #[non_exhaustive]
        pub enum Response {
            $($(#[$docs])* $name($reply),)*
            /// The encoded messages that answer an RPC from a newer schema. On the wire a single
            /// reply is a stream of one.
            Unrecognized(ResponseStream<Bytes>),
        }

        impl Response {
            /// The RPC that this answers, unless it is unrecognized.
            pub fn rpc(&self) -> Option<Rpc> {
                match self {
                    $(Self::$name(_) => Some(Rpc::$name),)*
                    Self::Unrecognized(_) => None,
                }
            }

            /// The protobuf form of the reply.
            pub fn encode(self) -> Encoded {
                match self {
                    $(Self::$name(reply) => reply.into_encoded(),)*
                    Self::Unrecognized(messages) => Encoded::Stream(messages),
                }
            }

            /// Reads the reply to `rpc`, which is `None` for an unrecognized one.
            ///
            /// # Errors
            /// [`MalformedReply`](crate::ErrorKind::MalformedReply). For a stream it comes as an
            /// item in place of the bad message.
            pub fn decode(rpc: Option<Rpc>, reply: Encoded) -> Result<Self> {
                match rpc {
                    $(Some(rpc @ Rpc::$name) => Reply::from_encoded(rpc, reply).map(Self::$name),)*
                    None => Ok(Self::Unrecognized(reply.into_stream())),
                }
            }
        }

        impl std::fmt::Debug for Response {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self {
                    $(Self::$name(reply) => reply.describe(stringify!($name), f),)*
                    Self::Unrecognized(_) => f.write_str("Unrecognized(..)"),
                }
            }
        }

        $(
            impl From<$request> for Request {
                fn from(request: $request) -> Self {
                    Self::$name(request)
                }
            }

            impl From<$reply> for Response {
                fn from(reply: $reply) -> Self {
                    Self::$name(reply)
                }
            }

            impl TryFrom<Response> for $reply {
                type Error = $crate::error::Error;

                fn try_from(response: Response) -> Result<Self> {
                    match response {
                        Response::$name(reply) => Ok(reply),
                        other => Err(other.not_the_reply_to(Rpc::$name)),
                    }
                }
            }
        )*
    };
}

pub(crate) use rpcs;
