//! Pulls and unpacks an image with no server, and prints where its layers are. Run it as root.
//!
//! ```sh
//! cargo run -p cri-images --example pull -- /var/lib/my-images busybox:1.36 [HOSTS_DIR]
//! ```

#[cfg(target_os = "linux")]
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    use cri_images::{ImageStore, Keyring, RegistryOptions};
    use futures::StreamExt;

    let args: Vec<String> = std::env::args().skip(1).collect();
    let (dir, name, options) = match &args[..] {
        [dir, name] => (dir, name, RegistryOptions::new()),
        [dir, name, hosts] => (dir, name, RegistryOptions::new().hosts_dir(hosts)),
        _ => return Err("usage: pull DIR IMAGE [HOSTS_DIR]".into()),
    };
    let auth = Keyring::of_node(dir)?.lookup(&name.parse()?).into_iter().next();
    let store = ImageStore::open(dir, options).await?;

    let pull = store.pull(name).auth(auth.unwrap_or_default());
    let report = pull.progress().for_each(async |progress| {
        eprint!("{} of {} bytes\r", progress.done(), progress.size());
    });
    let image = tokio::join!(pull, report).0?;

    println!("{}", image.id);
    for layer in store.lease("pull-example", &image.id).await?.lower_dirs {
        println!("{}", layer.display());
    }
    Ok(store.release("pull-example").await?)
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("the image store needs Linux");
}
