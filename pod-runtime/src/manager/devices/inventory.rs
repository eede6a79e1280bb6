//! The devices' state as tasks share it, and its file `devices.json`.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use tokio::sync::watch;

use super::checkpoint;
use super::state::DeviceState;
use crate::pods::Pods;
use crate::stored;
use crate::util::{lock, unblock};

const VERSION: u64 = 1;

pub(super) struct Inventory {
    state: watch::Sender<DeviceState>,
    pods: Pods,
    path: PathBuf,
    /// What the file holds. Locked during a write, on the thread that writes.
    saved: Arc<Mutex<DeviceState>>,
}

impl Inventory {
    pub async fn open(pods: Pods, plugin_dir: PathBuf) -> Result<Self> {
        let path = pods.host().root.join("devices.json");
        let file = path.clone();
        let (state, exists) = unblock(move || (stored::read(&file, VERSION), file.exists())).await;
        let state: Option<DeviceState> = state?;
        ensure!(
            state.is_some() || !exists,
            "{} is damaged, so a device could be given twice; stop the pods that use devices, \
             then delete it",
            path.display()
        );
        let mut state = state.unwrap_or_default();
        let saved = Mutex::new(state.clone()).into();
        if pods.host().replaces_kubelet {
            let host = pods.host.clone();
            state = unblock(move || checkpoint::inherit(state, &host, &plugin_dir)).await?;
        }
        pods.report_node_status("devices", state.node_status());
        Ok(Self { state: watch::Sender::new(state), pods, path, saved })
    }

    pub fn read<T>(&self, read: impl FnOnce(&DeviceState) -> T) -> T {
        read(&self.state.borrow())
    }

    pub fn changes(&self) -> watch::Receiver<DeviceState> {
        self.state.subscribe()
    }

    pub fn change<T: Default>(&self, change: impl FnOnce(&mut DeviceState) -> T) -> T {
        let mut result = T::default();
        self.state.send_modify(|state| {
            result = change(state);
            self.pods.report_node_status("devices", state.node_status());
        });
        result
    }

    /// Returns once every change so far is on the disk.
    pub async fn save(&self) -> Result<()> {
        let state = self.state.subscribe();
        let saved = self.saved.clone();
        let path = self.path.clone();
        unblock(move || {
            let mut saved = lock(&saved);
            // Read under the lock, so that an older state never lands on a newer one.
            let current = state.borrow().clone();
            if *saved != current {
                stored::write(&path, VERSION, &current)?;
                *saved = current;
            }
            Ok(())
        })
        .await
    }
}
