//! Generates the gRPC code of the plugin APIs whose features are on. It needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    #[cfg(feature = "devices")]
    generate(&["deviceplugin.proto", "podresources.proto"])?;
    #[cfg(feature = "csi")]
    generate(&["csi.proto", "pluginregistration.proto"])?;
    Ok(())
}

#[cfg(any(feature = "csi", feature = "devices"))]
fn generate(files: &[&str]) -> Result<(), Box<dyn std::error::Error>> {
    let descriptors = protox::compile(files, ["proto"])?;
    let builder = tonic_prost_build::configure().build_transport(false).btree_map(".");
    Ok(builder.compile_fds(descriptors)?)
}
