//! The two service traits.

use protox::prost_reflect::DescriptorPool;

use crate::names::docs;
use crate::rpcs::Rpc;

const ENCODED_REPLY: &str =
    "    fn encoded_reply(&self, cx: &Context, request: &Request) -> Option<crate::rpc::Encoded>";

const ENCODED_REPLY_DOCS: &str =
    "    /// The protobuf form of the reply to a read, if it is at hand.
    ///
    /// A server may send it in place of making the call, which spares it from building and
    /// encoding a long list. It must say what the call would, and must not block. A wrapper should
    /// keep the default, `None`, so that no call gets past it.
";

struct Method {
    docs: String,
    name: String,
    request: String,
    reply: String,
    default_body: String,
}

fn fallback(name: &str) -> Method {
    Method {
        docs: "    /// Answers every call whose own method is not overridden, and every RPC newer than this crate.
    ///
    /// By default it fails with [`Unimplemented`](crate::ErrorKind::Unimplemented). A client, proxy
    /// or wrapper overrides it to handle all RPCs in one place. Its response must be the variant
    /// that matches the request.
"
        .into(),
        name: name.into(),
        request: "Request".into(),
        reply: "Response".into(),
        default_body: "let _ = cx;\n        Err(request.unimplemented())".into(),
    }
}

fn brief_list(item: &str, list: &str, request: &str, field: &str) -> Method {
    Method {
        docs: format!(
            "    /// As [`{list}`](Self::{list}), but with ids and states only.
    ///
    /// The default cuts down the full list. Override it where that can be done for less, and in a
    /// wrapper so as to keep the saving of the service inside.
"
        ),
        name: format!("list_{}_briefs", item.to_lowercase()),
        request: request.into(),
        reply: format!("Vec<{item}Brief>"),
        default_body: format!(
            "Ok(self.{list}(cx, request).await?.{field}.iter().map(Into::into).collect())"
        ),
    }
}

fn methods(service: &str, rpcs: &[Rpc]) -> Vec<Method> {
    let fallback_name = format!("{}_fallback", service.to_lowercase());
    let mut methods: Vec<_> = (rpcs.iter().filter(|rpc| rpc.service == service))
        .map(|rpc| Method {
            docs: rpc.docs.clone(),
            name: rpc.method.clone(),
            request: rpc.request.clone(),
            reply: rpc.reply.clone(),
            default_body: format!("self.{fallback_name}(cx, request.into()).await?.try_into()"),
        })
        .collect();
    if service == "Runtime" {
        methods.push(brief_list("Sandbox", "list_pod_sandbox", "ListPodSandboxRequest", "items"));
        methods.push(brief_list(
            "Container",
            "list_containers",
            "ListContainersRequest",
            "containers",
        ));
    }
    methods.push(fallback(&fallback_name));
    methods
}

pub(crate) fn render(pool: &DescriptorPool, rpcs: &[Rpc]) -> anyhow::Result<String> {
    let mut out = String::from(
        "
use std::sync::Arc;

use async_trait::async_trait;

use super::rpc::{Request, Response};
use super::types::*;
use crate::{ContainerBrief, Context, ResponseStream, Result, SandboxBrief};
",
    );
    for service in pool.services() {
        let name = service.name();
        let mut declared = Vec::new();
        let mut forwarded = Vec::new();
        for method in methods(name.trim_end_matches("Service"), rpcs) {
            let Method { docs, name, request, reply, default_body } = method;
            let signature = format!(
                "    async fn {name}(&self, cx: &Context, request: {request}) -> Result<{reply}>"
            );
            declared.push(format!("{docs}{signature} {{\n        {default_body}\n    }}\n"));
            forwarded.push(format!(
                "{signature} {{\n        T::{name}(self, cx, request).await\n    }}\n"
            ));
        }
        if name == "RuntimeService" {
            let (default, forward) =
                ("let _ = (cx, request);\n        None", "T::encoded_reply(self, cx, request)");
            declared.push(format!(
                "{ENCODED_REPLY_DOCS}{ENCODED_REPLY} {{\n        {default}\n    }}\n"
            ));
            forwarded.push(format!("{ENCODED_REPLY} {{\n        {forward}\n    }}\n"));
        }
        let declared = declared.join("\n");
        let forwarded = forwarded.join("\n");
        let docs = docs(&service.parent_file(), service.path(), name, "")?;
        out += &format!(
            "
{docs}///
/// Every method has a default, so implement only what you offer, under
/// [`#[async_trait]`](macro@crate::async_trait). Dropping a method's future abandons the call; a
/// change that it had begun may still take effect.
#[async_trait]
pub trait {name}: Send + Sync {{
{declared}}}

#[async_trait]
impl<T: {name} + ?Sized> {name} for Arc<T> {{
{forwarded}}}
"
        );
    }
    Ok(out)
}
