//! Turns the Rust blocks in the manual's pages into doc tests.
//!
//! The libraries cannot do that themselves, because `docs/` is not part of their packages.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        /// The pages whose Rust blocks are this crate's doc tests, relative to the repository's root.
        pub const DOC_TESTED: &[&str] = &[$($path),*];
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../../", $path))]
            mod $name {}
        )*
    };
}

pages! {
    client: "docs/tools/client.md",
    end_to_end: "tests/e2e/README.md",
    fake: "docs/tools/testing-with-the-fake.md",
    first_agent: "docs/agents/README.md",
    first_shim: "docs/runtimes/README.md",
    first_tool: "docs/tools/README.md",
    from_k8s_cri: "docs/tools/from-k8s-cri.md",
    server: "docs/runtimes/server.md",
    streaming: "docs/tools/streaming.md",
    sync_loop: "docs/agents/sync-loop.md",
}
