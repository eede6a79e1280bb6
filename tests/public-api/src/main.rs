//! Prints the public items in the rustdoc JSON file that its one argument names.

/// Nobody writes code that depends on these, and some cannot be named on stable Rust.
const NOISE: [&str; 5] =
    ["::Freeze for", "::UnsafeUnpin for", "UnwindSafe for", "::StructuralPartialEq for", "::fmt(&self"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let json = std::env::args_os().nth(1).ok_or("usage: api-listing CRATE.json")?;
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    for item in api.items().map(ToString::to_string) {
        if !NOISE.iter().any(|noise| item.contains(noise)) {
            println!("{item}");
        }
    }
    Ok(())
}
