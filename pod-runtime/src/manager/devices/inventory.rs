//! The books as tasks share them, and their file.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use tokio::sync::watch;

use super::books::Books;
use super::checkpoint;
use crate::pods::Pods;
use crate::stored;
use crate::util::{lock, unblock};

const VERSION: u64 = 1;

pub(super) struct Inventory {
    books: watch::Sender<Books>,
    pods: Pods,
    path: PathBuf,
    /// What the file holds. Locked during a write, on the thread that writes.
    saved: Arc<Mutex<Books>>,
}

impl Inventory {
    pub async fn open(pods: Pods, plugin_dir: PathBuf) -> Result<Self> {
        let path = pods.host().root.join("devices.json");
        let file = path.clone();
        let (books, exists) = unblock(move || (stored::read(&file, VERSION), file.exists())).await;
        let books: Option<Books> = books?;
        ensure!(
            books.is_some() || !exists,
            "{} is damaged, so a device could be given twice; stop the pods that use devices, \
             then delete it",
            path.display()
        );
        let mut books = books.unwrap_or_default();
        let saved = Mutex::new(books.clone()).into();
        if pods.host().replaces_kubelet {
            let host = pods.host.clone();
            books = unblock(move || checkpoint::inherit(books, &host, &plugin_dir)).await?;
        }
        pods.report_node("devices", books.node_status());
        Ok(Self { books: watch::Sender::new(books), pods, path, saved })
    }

    pub fn read<T>(&self, read: impl FnOnce(&Books) -> T) -> T {
        read(&self.books.borrow())
    }

    pub fn changes(&self) -> watch::Receiver<Books> {
        self.books.subscribe()
    }

    pub fn change<T: Default>(&self, change: impl FnOnce(&mut Books) -> T) -> T {
        let mut result = T::default();
        self.books.send_modify(|books| {
            result = change(books);
            self.pods.report_node("devices", books.node_status());
        });
        result
    }

    /// Returns once every change so far is on the disk.
    pub async fn save(&self) -> Result<()> {
        let books = self.books.subscribe();
        let saved = self.saved.clone();
        let path = self.path.clone();
        unblock(move || {
            let mut saved = lock(&saved);
            // Read under the lock, so that an older state never lands on a newer one.
            let current = books.borrow().clone();
            if *saved != current {
                stored::write(&path, VERSION, &current)?;
                *saved = current;
            }
            Ok(())
        })
        .await
    }
}
