use std::future::pending;

use futures_util::stream;
use syncloop_core::{Backoff, Manager, Update};
use tokio::time::sleep;

use crate::rig::*;

/// A periodic manager whose passes behave as listed, and then succeed.
fn periodic<const N: usize>(seconds: u64, log: &Log, script: [Does; N]) -> Manager {
    let (log, mut script) = (log.clone(), script.into_iter());
    Manager::periodic(secs(seconds), move || {
        log.push("pass");
        let does = script.next().unwrap_or_default();
        async move {
            match does {
                Does::Fail(_) => return Err("broken"),
                Does::Panic => panic!("bug"),
                Does::Hang => pending().await,
                Does::Take(seconds) => sleep(secs(seconds)).await,
                _ => {}
            }
            Ok(())
        }
    })
}

#[tokio::test(start_paused = true)]
async fn a_periodic_manager_backs_off_up_to_its_period() {
    let log = Log::default();
    let manager = periodic(6, &log, [Does::Fail(1), Does::Panic, Does::Fail(1), Does::Take(3)]);
    let rig =
        Rig::start(Loop::new().manager("gc", manager.backoff(Backoff::new(secs(2), secs(60)))));
    rig.wait(3).await;
    assert_eq!(rig.health()[0], "manager gc: panicked: bug");
    assert_eq!(rig.handle.health()[0].failures(), 2);
    rig.wait(26).await;
    assert_eq!(rig.health()[0], "manager gc: ok");
    let gaps: Vec<_> = log.gaps().iter().map(|gap| gap.as_secs()).collect();
    assert!(matches!(gaps[..], [2, 4 | 5, 6, 9, 6]), "{gaps:?}");
}

#[tokio::test(start_paused = true)]
async fn wake_ups_coalesce_and_none_is_lost() {
    let (log, (wake, wakes)) = (Log::default(), channel());
    let manager = periodic(1000, &log, [Does::Take(5)]).wake_on(wakes);
    let rig = Rig::start(Loop::new().manager("status", manager));
    rig.wait(1).await;
    (0..10).for_each(|_| wake.send(()).unwrap());
    drop(wake);
    rig.wait(100).await;
    assert_eq!(log.take().await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_continuous_manager_is_restarted_until_it_succeeds() {
    let mut runs = 0;
    let manager = Manager::continuous(move |_| {
        runs += 1;
        async move {
            sleep(secs(10)).await;
            if runs < 2 { Err("lost the connection") } else { Ok(()) }
        }
    });
    let rig = Rig::start(Loop::new().manager("watch", manager));
    rig.wait(10).await;
    assert_eq!(rig.health()[0], "manager watch: lost the connection");
    rig.wait(2).await;
    let watch = &rig.handle.health()[0];
    assert!(watch.is_healthy() && watch.failures() == 1 && watch.running_for().is_some());
    rig.wait(15).await;
    assert_eq!(rig.handle.health()[0].running_for(), None);
}

#[tokio::test(start_paused = true)]
async fn a_check_that_hangs_closes_its_gate() {
    let check = periodic(5, &Log::default(), [Does::Take(1), Does::Hang]);
    let check = check.timeout(secs(4)).backoff(Backoff::new(secs(5), secs(5))).gating();
    let rig = Rig::start(Loop::new().manager("runtime", check));
    assert_eq!(rig.put("a", version(0)).await, NOTHING);
    assert_eq!(rig.wait(10).await, ["sync a v0"]);
    assert_eq!(rig.health()[0], "manager runtime: timed out after 4s");
    assert_eq!(rig.put("a", version(1)).await, NOTHING);
    assert_eq!(rig.wait(5).await, ["sync a v1"]);
}

#[tokio::test(start_paused = true)]
async fn hung_steps_managers_and_housekeeping_delay_nothing_else() {
    let log = Log::default();
    let hung = periodic(1, &Log::default(), [Does::Hang]);
    let rig = Rig::start(Loop::new().manager("hung", hung).manager("fine", periodic(1, &log, [])));
    *rig.handler.leftovers.lock().unwrap() = vec!["hang"];
    let stuck = Spec { terminate: Does::Hang, ..syncs(Does::Finish) };
    rig.send(Update::set([("a", syncs(Does::Hang)), ("b", stuck)])).await;
    rig.wait(10).await;
    assert_eq!(log.take().await.len(), 11);
    assert_eq!(rig.put("c", version(0)).await, ["sync c v0"]);
    assert_eq!(rig.remove("c").await.len(), 2);
    let busy = rig.handle.health().into_iter().filter(|it| it.running_for() >= Some(secs(10)));
    assert_eq!(busy.map(|it| it.name().to_owned()).collect::<Vec<_>>(), ["hung", "housekeeping"]);
}

#[tokio::test(start_paused = true)]
async fn a_sub_loop_runs_and_stops_with_its_parent() {
    let probes = stream::iter([Update::set([("probe", version(0))])]);
    let inner = Loop::new().source("probes", probes).terminate_on_shutdown(true);
    let handler = Scripted::default();
    let rig = Rig::start(Loop::new().manager("probes", Manager::sub_loop(inner, handler.clone())));
    assert_eq!(handler.log.take().await, ["sync probe v0"]);
    assert_eq!(rig.shut_down().await, (Ok(()), 0.0));
    assert_eq!(
        handler.log.take().await,
        ["terminate probe: shutdown, 5s", "clean up probe after 1"]
    );
}
