//! Has prost-build generate its own structs for our schema, and lists the messages.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use heck::ToUpperCamelCase;
use prost::Message;
use prost_types::FileDescriptorSet;

const DESCRIPTORS: &str = "../../cri-api/src/generated/descriptors.bin";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={DESCRIPTORS}");
    let descriptors = FileDescriptorSet::decode(&*fs::read(DESCRIPTORS)?)?;
    // Ordered maps, so that both sides write the same bytes.
    prost_build::Config::new().btree_map(["."]).compile_fds(descriptors.clone())?;

    let mut list = String::new();
    for message in descriptors.file.iter().flat_map(|file| &file.message_type) {
        let name = message.name();
        let rust = name.to_upper_camel_case();
        list += &format!("({name:?}, ours::<v1::{rust}>, theirs::<reference::{rust}>),\n");
    }
    fs::write(Path::new(&env::var("OUT_DIR")?).join("messages.rs"), format!("&[{list}]"))?;
    Ok(())
}
