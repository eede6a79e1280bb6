//! The pods, and the ledgers in which their containers note each start and each end.

use std::fs;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Result, ensure};
use cri_e2e::{MANIFESTS, eventually_within};
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::node::{AGENT_ROOT, IMAGE, LEDGERS};

/// Kills in a row can drive a pod into the agent's longest backoff, which is a minute.
const PATIENCE: Duration = Duration::from_secs(120);

/// What a container does.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Succeeds,
    Fails,
    Serves,
    FailsOnceThenServes,
}

impl Role {
    /// `$0` is the ledger.
    fn script(self) -> String {
        let end = "sleep 0.2; echo end >>$0";
        let rest = match self {
            Self::Succeeds => end.into(),
            Self::Fails => format!("{end}; exit 1"),
            Self::Serves => "sleep 1000000 & wait".into(),
            Self::FailsOnceThenServes => {
                format!("grep -q end $0 || {{ {end}; exit 1; }}; sleep 1000000 & wait")
            }
        };
        format!("trap exit TERM; echo start >>$0; seq 100; {rest}")
    }

    /// The ledger of a container that is left to do its work.
    fn whole_ledger(self) -> &'static str {
        match self {
            Self::Succeeds | Self::Fails => "start\nend\n",
            Self::Serves => "start\n",
            Self::FailsOnceThenServes => "start\nend\nstart\n",
        }
    }

    /// Whether `ledger` is a prefix of the expected one. A container that ran twice has an extra
    /// `start`, and two instances at once write two in a row.
    fn allows(self, ledger: &str) -> bool {
        self.whole_ledger().starts_with(ledger)
    }
}

#[derive(Debug)]
pub struct Pod {
    name: String,
    main: Role,
    has_init: bool,
    has_probe: bool,
    host_network: bool,
    shares_pids: bool,
}

impl Pod {
    /// One that stays for the whole run. It has no probe, so that a rest is quiet.
    pub fn resident(number: usize) -> Self {
        Self {
            name: format!("resident-{number}"),
            main: Role::Serves,
            has_init: true,
            has_probe: false,
            host_network: number == 1,
            shares_pids: number == 2,
        }
    }

    pub fn random(name: String, rng: &mut Rng) -> Self {
        let roles = [Role::Succeeds, Role::Fails, Role::Serves, Role::FailsOnceThenServes];
        Self {
            name,
            main: roles[rng.usize(..roles.len())],
            has_init: rng.u8(..3) == 0,
            has_probe: rng.bool(),
            host_network: rng.u8(..4) == 0,
            shares_pids: rng.u8(..4) == 0,
        }
    }

    /// Adds the pod, removes it, and waits until it is gone. One pod in four is removed without
    /// waiting for it to start.
    pub async fn live(&self, rng: &mut Rng) -> Result<()> {
        if rng.u8(..4) == 0 {
            self.add()?;
        } else {
            self.add_and_settle().await?;
        }
        sleep(Duration::from_millis(rng.u64(..1200))).await;
        self.remove()?;
        let what = format!("{} to go", self.name);
        eventually_within(PATIENCE, &what, async || self.status().is_none()).await;
        Ok(())
    }

    /// Waits until every container has done its work and the agent reports that.
    pub async fn add_and_settle(&self) -> Result<()> {
        self.add()?;
        let phase = match self.main {
            Role::Succeeds => "Succeeded",
            Role::Fails => "Failed",
            Role::Serves | Role::FailsOnceThenServes => "Running",
        };
        eventually_within(PATIENCE, &format!("{} to be {phase}", self.name), async || {
            let status = self.status().unwrap_or_default();
            ensure!(status["phase"] == phase, "its status is {status}");
            for (name, role) in self.containers() {
                let ledger = self.ledger(name)?;
                // A ledger that is wrong already is for the audit to report.
                let is_final = ledger == role.whole_ledger() || !role.allows(&ledger);
                ensure!(is_final, "{name} has noted {ledger:?}, and the status is {status}");
            }
            anyhow::Ok(())
        })
        .await;
        Ok(())
    }

    pub fn remove(&self) -> Result<()> {
        Ok(fs::remove_file(format!("{MANIFESTS}/{}.json", self.name))?)
    }

    /// Fails if a container ran twice, and otherwise counts the starts.
    pub fn audit(&self) -> Result<usize> {
        let mut starts = 0;
        for (name, role) in self.containers() {
            let ledger = self.ledger(name)?;
            ensure!(role.allows(&ledger), "{name} ran twice and noted {ledger:?}: {self:?}");
            starts += ledger.matches("start").count();
        }
        Ok(starts)
    }

    fn add(&self) -> Result<()> {
        let draft = format!("{MANIFESTS}/.{}", self.name);
        fs::write(&draft, self.manifest().to_string())?;
        Ok(fs::rename(draft, format!("{MANIFESTS}/{}.json", self.name))?)
    }

    fn containers(&self) -> impl Iterator<Item = (&'static str, Role)> {
        self.has_init.then_some(("init", Role::Succeeds)).into_iter().chain([("main", self.main)])
    }

    fn ledger(&self, container: &str) -> Result<String> {
        match fs::read_to_string(format!("{LEDGERS}/{}.{container}", self.name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            read => Ok(read?),
        }
    }

    fn status(&self) -> Option<Value> {
        let files = fs::read_dir(format!("{AGENT_ROOT}/status")).ok()?;
        files
            .filter_map(|file| serde_json::from_slice(&fs::read(file.ok()?.path()).ok()?).ok())
            .find(|saved: &Value| saved["name"] == self.name)
            .map(|mut saved| saved["status"].take())
    }

    fn manifest(&self) -> Value {
        let mut containers: Vec<_> = (self.containers())
            .map(|(name, role)| {
                json!({
                    "name": name,
                    "image": IMAGE,
                    "command": ["sh", "-c", role.script(), format!("/ledgers/{}.{name}", self.name)],
                    "volumeMounts": [
                        {"name": "ledgers", "mountPath": "/ledgers"},
                        {"name": "memory", "mountPath": "/memory"},
                    ],
                })
            })
            .collect();
        let mut main = containers.pop().expect("the main container comes last");
        if self.has_probe {
            main["readinessProbe"] = json!({"exec": {"command": ["true"]}, "periodSeconds": 1});
        }
        let runs_once = matches!(self.main, Role::Succeeds | Role::Fails);
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": self.name},
            "spec": {
                "restartPolicy": if runs_once { "Never" } else { "Always" },
                "terminationGracePeriodSeconds": 2,
                "hostNetwork": self.host_network,
                "shareProcessNamespace": self.shares_pids,
                "initContainers": containers,
                "containers": [main],
                "volumes": [
                    {"name": "ledgers", "hostPath": {"path": LEDGERS}},
                    {"name": "memory", "emptyDir": {"medium": "Memory"}},
                ],
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_cut_short_is_allowed_and_a_second_run_is_not() {
        for ledger in ["", "start\n", "start\nend\n"] {
            assert!(Role::Succeeds.allows(ledger), "{ledger:?}");
        }
        assert!(!Role::Fails.allows("start\nend\nstart\n"));
        assert!(!Role::Serves.allows("start\nstart\n"));
        assert!(Role::FailsOnceThenServes.allows("start\nend\nstart\n"));
        assert!(!Role::FailsOnceThenServes.allows("start\nstart\nend\n"));
    }
}
