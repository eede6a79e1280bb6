//! Rewrites `src/generated` of cri-api, or of the copy of it that the one argument names.

fn main() -> anyhow::Result<()> {
    let api = std::env::args_os().nth(1).map_or_else(cri_codegen::api_dir, Into::into);
    cri_codegen::write(&api)
}
