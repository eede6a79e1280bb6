//! Copies the program on each reader's first page to `OUT_DIR`, from where `src/bin` includes it.

use std::path::Path;
use std::{env, fs};

fn main() {
    let out = env::var("OUT_DIR").expect("cargo sets it");
    for reader in ["agents", "runtimes", "tools"] {
        let path = format!("../../docs/{reader}/README.md");
        println!("cargo::rerun-if-changed={path}");
        let page = fs::read_to_string(&path).expect("the page exists");
        let program = page.split("```").find_map(|block| block.strip_prefix("rust,no_run\n"));
        let program = program.unwrap_or_else(|| panic!("{path} has no program"));
        fs::write(Path::new(&out).join(format!("{reader}.rs")), program).expect("OUT_DIR exists");
    }
}
