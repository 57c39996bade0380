//! Three workers and their server, each in a network namespace of its own, with the default lease.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::own_server::*;
use crate::server::*;
use crate::support::child::{self, Child};

/// How far each machine's clock is off.
const SKEWS: [&str; 3] = ["-2h", "+3h", "+40d"];
const DELAY: std::time::Duration = std::time::Duration::from_millis(50);

/// Machine n reaches the server, and nothing else, over a link of its own at 10.0.n.1.
struct Network(String);

impl Network {
    fn new() -> Self {
        let network = Self(format!("workchain-{}", std::process::id()));
        let server = network.namespace("server");
        shell(&format!("ip netns add {server}; ip -n {server} link set lo up"));
        for n in 0..3 {
            let own = network.namespace(n);
            shell(&format!(
                "ip netns add {own}; ip -n {server} link add to{n} type veth peer name eth0 netns {own}
                 ip -n {server} address add 10.0.{n}.1/24 dev to{n}; ip -n {server} link set to{n} up
                 ip -n {own} address add 10.0.{n}.2/24 dev eth0; ip -n {own} link set eth0 up"
            ));
        }
        network
    }

    fn namespace(&self, host: impl std::fmt::Display) -> String {
        format!("{}-{host}", self.0)
    }

    /// Packets vanish, and neither side is told.
    fn set_cut_off(&self, n: usize, is_cut_off: bool) {
        let change = if is_cut_off { "add" } else { "delete" };
        shell(&format!(
            "ip -n {} route {change} blackhole 10.0.{n}.2/32",
            self.namespace("server")
        ));
    }

    fn start_worker(&self, n: usize, folder: &Path) -> Child {
        let folders = std::fs::read_dir("/usr/lib").unwrap().flatten();
        let library =
            folders.map(|it| it.path().join("faketime/libfaketimeMT.so.1")).find(|it| it.exists());
        let preload = format!("LD_PRELOAD={}", library.expect("install libfaketime").display());
        let (skew, home) =
            (format!("FAKETIME={}", SKEWS[n]), format!("XDG_DATA_HOME={}/{n}", folder.display()));
        let wrapper = [
            "ip",
            "netns",
            "exec",
            &self.namespace(n),
            "env",
            &preload,
            &skew,
            "DONT_FAKE_MONOTONIC=1",
            &home,
        ];
        Child::spawn_under(&wrapper, &n.to_string(), folder)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for host in ["server", "0", "1", "2"] {
            shell(&format!("ip netns delete {} || true", self.namespace(host)));
        }
    }
}

fn note(file: &Path, line: impl std::fmt::Display) {
    let mut file = std::fs::File::options().append(true).create(true).open(file).unwrap();
    file.write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// Holds one long job, and keeps enqueueing short chains that any machine may work.
async fn be_machine(n: String, folder: PathBuf) {
    let queue = Queue::open(format!("postgres://postgres@10.0.{n}.1/postgres")).await.unwrap();
    let (name, stopped) = (n.clone(), folder.join(format!("stopped-{n}")));
    let handler = move |ctx: Context, _: Value| async move {
        let id = i64::from(ctx.id());
        ctx.commit_with_postgres(async move |db| {
            Ok(db.execute("INSERT INTO done VALUES ($1)", &[&id]).await.map(drop)?)
        });
        if ctx.label() == "long" && ctx.last_checkpoint::<bool>()?.is_none() {
            ctx.checkpoint(true).await?;
            child::say(id);
            note(&stopped, ctx.stopped().await);
            return Ok(json!("stale"));
        }
        Ok(json!({ "by": name }))
    };
    let worker =
        queue.worker().handle_named("job", handler).condition(format!("machine {n}"), true);
    let worker = worker.start().await.unwrap();
    child::say(SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs());
    worker.enqueue(job("long")).await.unwrap();
    let produce = async {
        loop {
            let Ok(receipt) = queue.enqueue(job("short").delay(DELAY).then(job("next"))).await
            else {
                continue;
            };
            note(&folder.join("acknowledged"), receipt.work());
            until(&queue, receipt.works().next().unwrap(), |work| work.state() != State::Enqueued)
                .await;
        }
    };
    tokio::select! { () = produce => {}, () = child::until_dismissed() => {} }
    worker.shutdown().await.unwrap();
}

#[tokio::test]
#[ignore = "needs root, libfaketime and PostgreSQL's programs"]
async fn three_machines_survive_a_kill_a_partition_skewed_clocks_and_a_restart_of_the_server() {
    if let Some((n, folder)) = child::role() {
        return be_machine(n, folder).await;
    }
    let (network, folder, began) =
        (Network::new(), tempfile::tempdir().unwrap(), SystemTime::now());
    let within = format!("ip netns exec {}", network.namespace("server"));
    let server =
        OwnServer::start(&within, "listen_addresses = '*'", "host all all 10.0.0.0/16 trust", "");
    let queue = Queue::open(server.socket_url(5432)).await.unwrap();
    let table = "CREATE TABLE done (work bigint, at timestamptz DEFAULT clock_timestamp())";
    server.superuser(5432).await.batch_execute(table).await.unwrap();
    let mut machines = [0, 1, 2].map(|n| network.start_worker(n, folder.path()));
    let long: [WorkId; 3] = machines.each_mut().map(|machine| {
        let clock: u64 = machine.hear().unwrap().parse().unwrap();
        assert!(clock.abs_diff(began.duration_since(UNIX_EPOCH).unwrap().as_secs()) > 7000);
        machine.hear().unwrap().parse().unwrap()
    });
    let is_worked_by = async |n| {
        let run = queue.enqueue(on_machine(n, job("probe"))).await.unwrap().run();
        unless_hung(queue.wait(run)).await.unwrap();
    };

    let lost_at = SystemTime::now();
    machines[0].kill();
    network.set_cut_off(1, true);
    for id in [long[1], long[0]] {
        let work = unless_hung(until(&queue, id, is(State::Succeeded))).await;
        let failover = work.started_at().unwrap().duration_since(lost_at).unwrap();
        println!("work {id} failed over in {failover:?}");
        assert!(failover < secs(30), "{failover:?}");
        let stopped = folder.path().join("stopped-1");
        assert_eq!(std::fs::read_to_string(&stopped).unwrap(), format!("{}\n", StopReason::CutOff));
        assert!(stopped.metadata().unwrap().modified().unwrap() < work.started_at().unwrap());
    }
    network.set_cut_off(1, false);
    is_worked_by(1).await;

    server.restart();
    is_worked_by(1).await;
    is_worked_by(2).await;
    let survivor = queue.get(long[2]).await.unwrap().unwrap();
    assert_eq!((survivor.state(), survivor.history().len()), (State::Running, 0));
    machines[1..].iter_mut().for_each(|machine| drop(machine.succeed()));

    let last = queue.worker().handle_named("job", |ctx: Context, _: Value| async move {
        let id = i64::from(ctx.id());
        ctx.commit_with_postgres(async move |db| {
            Ok(db.execute("INSERT INTO done VALUES ($1)", &[&id]).await.map(drop)?)
        });
        Ok(())
    });
    let _last = last.start().await.unwrap();
    let acknowledged = std::fs::read_to_string(folder.path().join("acknowledged")).unwrap();
    assert!(acknowledged.lines().count() > 20);
    for id in acknowledged.lines() {
        let work = queue.get(id.parse().unwrap()).await.unwrap().expect("it was acknowledged");
        assert_eq!(unless_hung(queue.wait(work.run())).await.unwrap().state(), State::Succeeded);
        assert!((began - MILLI..SystemTime::now()).contains(&work.created_at()));
    }
    for id in &long[..2] {
        assert_eq!(queue.output::<Value>(*id).await.unwrap(), json!({ "by": "2" }));
    }
    let db = server.superuser(5432).await;
    let not_once = "SELECT count(*) FROM workchain_works w \
        WHERE (SELECT count(*) FROM done WHERE work = w.id) <> (phase = 9)::integer";
    let early = "SELECT count(*) FROM workchain_works JOIN done ON work = id \
        WHERE options LIKE '%short%' AND extract(epoch FROM at) * 1000 < created_at + 50";
    assert_eq!([count(&db, not_once).await, count(&db, early).await], [0, 0]);
    queue.check().await.unwrap();
}
