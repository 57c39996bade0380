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
    use std::io::Read;
    use std::os::unix::fs::FileExt;
    use std::process::{Command, Stdio};
    use std::sync::atomic::{AtomicBool, Ordering};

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
        let queue = temporary().await;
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
        let queue = temporary().await;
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

    #[tokio::test]
    async fn a_worker_claims_nothing_while_the_cpu_is_busy() {
        let queue = temporary().await;
        queue.enqueue(job("A")).await.unwrap();
        let worker = queue.worker().handle_named("job", |_: Context, ()| async { Ok(()) });
        let is_busy = AtomicBool::new(true);
        let remaining = std::thread::scope(|scope| {
            scope.spawn(|| {
                while is_busy.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
            let remaining = pollster::block_on(worker.max_cpu(0.001).run_until_idle());
            is_busy.store(false, Ordering::Relaxed);
            remaining
        });
        assert_eq!(remaining.unwrap().unfinished(), 1);
    }

    #[tokio::test]
    #[ignore = "needs `unshare` and `mount`, and the right to make a mount namespace"]
    async fn a_worker_starts_again_when_memory_is_freed() {
        if child::role().is_none() {
            return drop(
                Child::spawn_under(
                    &["unshare", "--map-root-user", "--mount"],
                    "inside",
                    ".".as_ref(),
                )
                .succeed(),
            );
        }
        let meminfo = tempfile::NamedTempFile::new().unwrap();
        let report = |available: u32| {
            let text = format!(
                "MemTotal: 900000000 kB\nMemFree: 100000000 kB\nMemAvailable: {available:09} kB\n"
            );
            meminfo.as_file().write_all_at(text.as_bytes(), 0).unwrap();
        };
        report(1000);
        assert!(
            Command::new("mount")
                .arg("--bind")
                .arg(meminfo.path())
                .arg("/proc/meminfo")
                .status()
                .unwrap()
                .success()
        );
        let queue = temporary().await;
        let receipt = queue.enqueue(job("A")).await.unwrap();
        let worker = queue.worker().handle_named("job", |_: Context, ()| async { Ok(()) });
        let _worker = worker.max_memory(0.99).start().await.unwrap();
        while queue.why(receipt.work()).await.unwrap() == [Waiting::Turn] {}
        assert_eq!(queue.why(receipt.work()).await.unwrap(), [Waiting::Overload]);
        report(800_000_000);
        assert_eq!(queue.wait(receipt.run()).await.unwrap().state(), State::Succeeded);
    }

    /// Which of these conditions hold, in a process that has this for its system bus.
    fn met_on_bus(socket: &std::path::Path) -> Vec<String> {
        let address = format!("DBUS_SYSTEM_BUS_ADDRESS=unix:path={}", socket.display());
        let namespace = ["unshare", "--map-current-user", "--keep-caps", "--net", "env", &address];
        Child::spawn_under(&namespace, "client", socket).succeed()
    }

    async fn say_what_is_met() {
        ["link add near type veth peer name far", "address add 192.0.2.2/24 dev near"]
            .into_iter()
            .for_each(ip);
        ["link set far up", "link set near up"].into_iter().for_each(ip);
        while !Command::new("ip")
            .args(["link", "show", "near"])
            .output()
            .unwrap()
            .stdout
            .windows(8)
            .any(|word| word == b"state UP")
        {}
        let queue = temporary().await;
        queue
            .enqueue_all(["network", "unmetered", "idle"].map(|name| job(name).requires(name)))
            .await
            .unwrap();
        queue
            .worker()
            .handle_named("job", |_: Context, ()| async { Ok(()) })
            .run_until_idle()
            .await
            .unwrap();
        queue
            .list(Filter::all().state(State::Succeeded))
            .await
            .unwrap()
            .iter()
            .for_each(|work| child::say(work.label()));
    }

    struct NetworkManager(u32, u32);

    #[zbus::interface(name = "org.freedesktop.NetworkManager")]
    impl NetworkManager {
        #[zbus(property)]
        fn connectivity(&self) -> u32 {
            self.0
        }

        #[zbus(property)]
        fn metered(&self) -> u32 {
            self.1
        }
    }

    struct Logind(bool);

    #[zbus::interface(name = "org.freedesktop.login1.Manager")]
    impl Logind {
        #[zbus(property)]
        fn idle_hint(&self) -> bool {
            self.0
        }
    }

    #[tokio::test]
    #[ignore = "needs `dbus-daemon`, `unshare` and `ip`, and the right to make a network namespace"]
    async fn the_system_bus_is_believed_and_a_silent_one_stalls_nothing() {
        if child::role().is_some() {
            return say_what_is_met().await;
        }
        let folder = tempfile::tempdir().unwrap();
        let silent = folder.path().join("silent");
        let _listener = std::os::unix::net::UnixListener::bind(&silent).unwrap();
        assert_eq!(met_on_bus(&silent), ["network", "unmetered", "idle"]);

        let (full, portal, guessed_yes, no) = (4, 2, 3, 2);
        let cases = [
            (full, no, false, "network unmetered"),
            (full, guessed_yes, true, "network idle"),
            (portal, no, false, ""),
        ];
        for (index, (connectivity, metered, is_idle, expected)) in cases.into_iter().enumerate() {
            let socket = folder.path().join(format!("bus{index}"));
            let (mut daemon, address) = start_bus(&socket);
            let services = zbus::connection::Builder::address(address.as_str())
                .serve_at("/org/freedesktop/NetworkManager", NetworkManager(connectivity, metered))
                .serve_at("/org/freedesktop/login1", Logind(is_idle))
                .name("org.freedesktop.NetworkManager")
                .name("org.freedesktop.login1");
            let _services = services.build().await.unwrap();
            let met = met_on_bus(&socket);
            daemon.kill().and_then(|()| daemon.wait()).unwrap();
            assert_eq!(met.join(" "), expected);
        }
    }

    fn start_bus(socket: &std::path::Path) -> (std::process::Child, String) {
        let address = format!("unix:path={}", socket.display());
        let mut daemon = Command::new("dbus-daemon");
        daemon.args(["--session", "--nofork", "--print-address", "--address", &address]);
        let mut daemon = daemon.stdout(Stdio::piped()).spawn().unwrap();
        daemon.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        (daemon, address)
    }

    /// Gives the test each request, and the other end of the lock that it has handed out.
    struct Inhibitors(std::sync::mpsc::Sender<(String, std::io::PipeReader)>);

    #[zbus::interface(name = "org.freedesktop.login1.Manager")]
    impl Inhibitors {
        fn inhibit(&self, what: &str, _who: &str, _why: &str, mode: &str) -> zbus::OwnedFd {
            let (reader, lock) = std::io::pipe().unwrap();
            self.0.send((format!("{what} {mode}"), reader)).unwrap();
            std::os::fd::OwnedFd::from(lock).into()
        }
    }

    #[tokio::test]
    #[ignore = "needs `dbus-daemon`"]
    async fn sleep_is_held_off_only_while_work_that_asks_for_it_runs() {
        if let Some((_, path)) = child::role() {
            let hangs = |ctx: Context, ()| async move { Err::<(), _>(ctx.stopped().await.into()) };
            let queue = Queue::open(path).await.unwrap();
            let _worker = queue.worker().handle_named("job", hangs).start().await.unwrap();
            return child::until_dismissed().await;
        }
        let folder = tempfile::tempdir().unwrap();
        let (mut daemon, address) = start_bus(&folder.path().join("bus"));
        let (request, requests) = std::sync::mpsc::channel();
        let logind = zbus::connection::Builder::address(address.as_str())
            .serve_at("/org/freedesktop/login1", Inhibitors(request))
            .name("org.freedesktop.login1");
        let _logind = logind.build().await.unwrap();
        let queue = Queue::open(folder.path().join("jobs.db")).await.unwrap();
        let bus = format!("DBUS_SYSTEM_BUS_ADDRESS={address}");
        let mut worker = Child::spawn_under(&["env", &bus], "works", queue.path().unwrap());

        for _ in 0..2 {
            let works = [job("plain"), job("A").keep_awake(), job("B").keep_awake()];
            let ids =
                Vec::from_iter(queue.enqueue_all(works).await.unwrap().iter().map(Receipt::work));
            let (what, mut lock) = requests.recv().unwrap();
            assert_eq!(what, "idle:sleep block");
            queue.cancel(ids[1]).await.unwrap();
            until(&queue, ids[1], is(State::Cancelled)).await;
            rustix::fs::fcntl_setfl(&lock, rustix::fs::OFlags::NONBLOCK).unwrap();
            assert_eq!(lock.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);

            rustix::fs::fcntl_setfl(&lock, rustix::fs::OFlags::empty()).unwrap();
            queue.cancel(ids[2]).await.unwrap();
            assert_eq!(lock.read(&mut [0]).unwrap(), 0);
            assert!(requests.try_recv().is_err());
        }
        worker.succeed();
        daemon.kill().and_then(|()| daemon.wait()).unwrap();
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
        let queue = temporary().await;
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
