//! Conditions, set by hand and probed for real.

use crate::support::*;

/// Case 43, DEPARTURE: the interruption uses no attempt.
#[tokio::test]
async fn work_waits_for_its_conditions_and_is_interrupted_when_one_is_lost() {
    let rig = Rig::new().await;
    rig.takes("A", secs(10));
    rig.set_condition(Condition::Charging, false);
    rig.run(job("A").requires(Condition::Charging).requires("Battery not_LOW").then(job("B")))
        .await;
    assert_eq!(rig.states().await, "A:enqueued B:blocked");
    assert_eq!(rig.work("A").await.requires(), [Condition::Charging, Condition::BatteryNotLow]);
    assert_eq!(rig.why_not("A").await, [Waiting::Condition(Condition::Charging)]);

    rig.set_condition("charging", true);
    rig.pass(secs(5)).await;
    rig.set_condition(Condition::Charging, false);
    rig.pass(secs(100)).await;
    let work = rig.work("A").await;
    assert_eq!((work.state(), work.attempts()), (State::Enqueued, 0));
    assert_eq!(work.error(), Some("the condition charging was lost"));

    rig.set_condition(Condition::Charging, true);
    rig.pass(secs(10)).await;
    assert_eq!((rig.times("A"), rig.times("B")), (vec![0, 105], vec![115]));
}

#[tokio::test]
async fn a_named_condition_belongs_to_one_worker() {
    let rig = Rig::new().await;
    let id = rig.run(job("A").requires("gpu")).await.work();
    assert_eq!(rig.why(id).await.unwrap(), [Waiting::Condition("gpu".into())]);
    let gpu = rig
        .queue
        .worker()
        .condition("gpu", true)
        .handle_named("job", |_: Context, ()| async { Ok("on the gpu") });
    gpu.run_until_idle().await.unwrap();
    assert_eq!(rig.output::<String>(id).await.unwrap(), "on the gpu");

    rig.run(job("B").requires("vpn")).await;
    rig.worker.as_ref().unwrap().set_condition("vpn", true);
    rig.drain().await.unwrap();
    assert_eq!(rig.order(), "B");
}

#[cfg(all(feature = "system", target_os = "linux"))]
mod probes {
    use std::process::Command;

    use super::*;
    use crate::support::child::Child;

    fn watchers() -> usize {
        let name = |task: std::fs::DirEntry| {
            std::fs::read_to_string(task.path().join("comm")).unwrap_or_default()
        };
        let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        tasks.map(name).filter(|name| name.starts_with("workchain-devic")).count()
    }

    #[tokio::test]
    async fn the_device_is_read_before_going_idle_and_only_for_work_that_needs_it() {
        if child::role().is_none() {
            return drop(Child::spawn("alone", ".".as_ref()).succeed());
        }
        let queue = Queue::temporary().await.unwrap();
        let worker =
            || queue.worker().handle_named("job", |_: Context, ()| async { Ok(watchers()) });
        let plain = queue.enqueue(job("plain")).await.unwrap().work();
        queue.enqueue(job("later").requires(Condition::Network).delay(days(1))).await.unwrap();
        worker().run_until_idle().await.unwrap();
        assert_eq!(queue.output::<usize>(plain).await.unwrap(), 0);

        let needy =
            queue.enqueue(job("needy").requires(Condition::StorageNotLow)).await.unwrap().work();
        worker().run_until_idle().await.unwrap();
        assert_eq!(queue.output::<usize>(needy).await.unwrap(), 1);
    }

    #[tokio::test]
    async fn a_worker_claims_nothing_above_its_memory_level() {
        let queue = Queue::temporary().await.unwrap();
        let worker = || queue.worker().handle_named("job", |_: Context, ()| async { Ok(()) });
        let id = queue.enqueue(job("A")).await.unwrap().work();
        let _overloaded = worker().max_memory(f32::MIN_POSITIVE).start().await.unwrap();
        assert_eq!(
            worker().max_memory(f32::MIN_POSITIVE).run_until_idle().await.unwrap().unfinished(),
            1
        );
        assert_eq!(
            worker().max_memory(1.0).max_cpu(1.0).run_until_idle().await.unwrap().unfinished(),
            0
        );
        assert_eq!(queue.get(id).await.unwrap().unwrap().attempts(), 1);
        assert_says(worker().max_cpu(80.0).start().await, "invalid max_cpu");
    }

    fn ip(arguments: &str) {
        assert!(
            Command::new("ip").args(arguments.split(' ')).status().unwrap().success(),
            "ip {arguments}"
        );
    }

    #[tokio::test]
    #[ignore = "needs `unshare` and `ip`, and the right to make a network namespace"]
    async fn the_network_probe_follows_a_real_link() {
        if child::role().is_none() {
            return drop(
                Child::spawn_under(
                    &["unshare", "--map-root-user", "--net"],
                    "inside",
                    ".".as_ref(),
                )
                .succeed(),
            );
        }
        ip("link set lo up");
        ip("link add near type veth peer name far");
        ip("address add 192.0.2.2/24 dev near");
        let queue = Queue::temporary().await.unwrap();
        let upload = |ctx: Context, ()| async move { Err::<(), _>(ctx.stopped().await.into()) };
        let unplug = |ctx: Context, ()| async move {
            if ctx.last_checkpoint::<bool>()?.is_some() {
                return Ok(ctx.attempt());
            }
            ctx.checkpoint(true).await?;
            // The carrier goes, which no event tells of, and the error comes before any news.
            ip("link set far down");
            Err("connection reset".into())
        };
        let worker =
            || queue.worker().handle_named("upload", upload).handle_named("unplug", unplug);
        let id =
            queue.enqueue(Work::named("upload").requires(Condition::Network)).await.unwrap().work();
        assert_eq!(worker().run_until_idle().await.unwrap().counts().of(State::Enqueued), 1);

        let _worker = worker().start().await.unwrap();
        for _ in 0..2 {
            ip("link set far up");
            ip("link set near up");
            until(&queue, id, is(State::Running)).await;
            ip("link set near down");
            let work = until(&queue, id, is(State::Enqueued)).await;
            assert_eq!(
                (work.attempts(), work.error()),
                (0, Some("the condition network was lost"))
            );
            assert_eq!(queue.why(id).await.unwrap(), [Waiting::Condition(Condition::Network)]);
        }
        queue.cancel(id).await.unwrap();

        ip("link set near up");
        let receipt = queue
            .enqueue(Work::named("unplug").requires(Condition::Unmetered).max_attempts(1))
            .await
            .unwrap();
        assert_eq!(
            until(&queue, receipt.work(), |work| work.error().is_some()).await.state(),
            State::Enqueued
        );
        ip("link set far up");
        queue.wait(receipt.run()).await.unwrap();
        assert_eq!(queue.output::<u32>(receipt.work()).await.unwrap(), 1);
    }
}
