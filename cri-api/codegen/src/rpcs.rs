//! The table of RPCs, from which `rpc::rpcs!` makes the `Rpc`, `Request` and `Response` enums.

use anyhow::ensure;
use heck::ToSnakeCase;
use protox::prost_reflect::DescriptorPool;

use crate::names::{docs, type_name};

pub(crate) struct Rpc {
    pub(crate) name: String,
    pub(crate) method: String,
    /// `Runtime` or `Image`.
    pub(crate) service: String,
    pub(crate) request: String,
    pub(crate) reply: String,
    pub(crate) docs: String,
    path: String,
    streaming: bool,
    read_only: bool,
    id_fields: Vec<&'static str>,
}

pub(crate) fn collect(pool: &DescriptorPool) -> anyhow::Result<Vec<Rpc>> {
    const NO_SIDE_EFFECTS: i32 = 1;
    let mut rpcs = Vec::new();
    for service in pool.services() {
        for method in service.methods() {
            let name = method.full_name();
            ensure!(!method.is_client_streaming(), "{name}: no mapping for a request stream yet");
            let options = method.method_descriptor_proto().options.as_ref();
            let reply = type_name(method.output().name());
            let streaming = method.is_server_streaming();
            rpcs.push(Rpc {
                name: method.name().to_owned(),
                method: method.name().to_snake_case(),
                service: service.name().trim_end_matches("Service").to_owned(),
                request: type_name(method.input().name()),
                reply: if streaming { format!("ResponseStream<{reply}>") } else { reply },
                docs: docs(&method.parent_file(), method.path(), name, "    ")?,
                path: format!("/{}/{}", service.full_name(), method.name()),
                streaming,
                read_only: options.and_then(|o| o.idempotency_level) == Some(NO_SIDE_EFFECTS),
                id_fields: ["container_id", "pod_sandbox_id"]
                    .into_iter()
                    .filter(|field| method.input().get_field_by_name(field).is_some())
                    .collect(),
            });
        }
    }
    Ok(rpcs)
}

fn id_accessor(rpcs: &[Rpc], accessor: &str, field: &str, what: &str) -> String {
    let arms: String = (rpcs.iter().filter(|rpc| rpc.id_fields.contains(&field)))
        .map(|rpc| format!("            Self::{}(request) => Some(&request.{field}),\n", rpc.name))
        .collect();
    format!(
        "    /// The {what} that the request acts on, as the caller spelled it. Filters do not count.
    pub fn {accessor}(&self) -> Option<&str> {{
        match self {{
{arms}            _ => None,
        }}
    }}
"
    )
}

fn dispatcher(rpcs: &[Rpc], service: &str) -> String {
    let lower = service.to_lowercase();
    let arms: String = (rpcs.iter().filter(|rpc| rpc.service == service))
        .map(|Rpc { name, method, .. }| {
            format!(
                "            Self::{name}(request) => service.{method}(cx, request).await.map(Response::{name}),\n"
            )
        })
        .collect();
    format!(
        "    /// Calls this request's method of [`{service}Service`], or its fallback if it has none.
    pub async fn call_{lower}(self, service: &dyn {service}Service, cx: &Context) -> Result<Response> {{
        match self {{
{arms}            other => service.{lower}_fallback(cx, other).await,
        }}
    }}
"
    )
}

pub(crate) fn render(rpcs: &[Rpc]) -> String {
    let mut table = String::new();
    for Rpc { name, service, request, reply, docs, path, streaming, read_only, .. } in rpcs {
        table += &format!(
            "{docs}    {name}({request}) -> {reply} {{
        service: {service}, streaming: {streaming}, read_only: {read_only},
        path: {path:?},
    }}
"
        );
    }
    let methods = [
        id_accessor(rpcs, "container_id", "container_id", "container"),
        id_accessor(rpcs, "sandbox_id", "pod_sandbox_id", "sandbox"),
        dispatcher(rpcs, "Runtime"),
        dispatcher(rpcs, "Image"),
    ]
    .join("\n");
    format!(
        "
use super::types::*;
use crate::{{Context, ImageService, ResponseStream, Result, RuntimeService}};

crate::rpc::rpcs! {{
{table}}}

impl Request {{
{methods}}}
"
    )
}
