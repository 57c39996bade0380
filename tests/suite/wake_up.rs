//! The system's timer, as scripts that stand in for the service managers see it.
//! `.ci/systemd` runs the whole cycle against a real one.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::support::child::{Child, role};
use crate::support::*;

/// A home folder, with a queue in it.
struct Home(PathBuf);

impl Home {
    /// Runs the test again in a process that has such a home. There this gives it; here it gives `None`
    /// once that has passed.
    fn in_own_process() -> Option<Self> {
        if let Some((_, path)) = role() {
            return Some(Self(path));
        }
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        let script = "#!/bin/sh\necho \"${0##*/} $*\" >>\"$HOME/calls\"\n\
                      if [ -e \"$HOME/broken\" ]; then echo 'no bus' >&2; exit 1; fi\n[ \"$1\" != print ]\n";
        // A shell writes them, since a file that a thread of this process has open cannot be run.
        for tool in ["systemctl", "launchctl", "schtasks"].map(|name| home.join(name)) {
            let write = ["-c", r#"printf %s "$1" >"$0""#, tool.to_str().unwrap(), script];
            assert!(std::process::Command::new("sh").args(write).status().unwrap().success());
            fs::set_permissions(tool, PermissionsExt::from_mode(0o755)).unwrap();
        }
        let path = format!("PATH={}:{}", home.display(), std::env::var("PATH").unwrap());
        let own = format!("HOME={}", home.display());
        let variables = [
            "-u",
            "XDG_CONFIG_HOME",
            "-u",
            "XDG_DATA_HOME",
            "TZ=Asia/Tokyo",
            "USERNAME=me",
            "USERDOMAIN=pc",
        ];
        Child::spawn_under(&[&["env"], &variables[..], &[&path, &own]].concat(), "at home", &home)
            .succeed();
        None
    }

    async fn open(&self) -> Queue {
        Queue::open(self.0.join("jobs.db")).await.unwrap()
    }

    async fn registered(&self) -> Queue {
        let queue = self.open().await;
        queue.register_wake_up(service(ServiceManager::Systemd)).await.unwrap();
        self.calls();
        queue
    }

    fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.0.join(path)).unwrap_or_default()
    }

    /// Those since this was last called.
    fn calls(&self) -> String {
        let calls = self.read("calls");
        fs::write(self.0.join("calls"), "").unwrap();
        calls
    }

    /// In how many minutes systemd's timer first fires, if it has been set since the last look.
    fn set_in(&self) -> Option<u64> {
        self.calls().contains("systemctl --user restart app.timer").then(|| {
            let timer = self.read(".config/systemd/user/timers.target.wants/app.timer");
            let first = timer.lines().find_map(|line| line.strip_prefix("OnCalendar=")).unwrap();
            let wait = at(&first.replace(" UTC", "Z")).duration_since(SystemTime::now());
            (wait.unwrap_or_default().as_secs() + 30) / 60
        })
    }
}

fn service(manager: ServiceManager) -> Service {
    Service::new("app").manager(manager).program("/opt/my app").args(["--woken", "a \"b\" & $c"])
}

fn worker(queue: &Queue) -> WorkerBuilder {
    queue.worker().handle_named("job", |_: Context, ()| async { Ok(()) })
}

fn after(delay: Duration) -> Work {
    job("A").delay(delay)
}

#[tokio::test]
async fn the_timer_moves_only_for_earlier_work_whichever_handle_stores_it() {
    let Some(home) = Home::in_own_process() else { return };
    let other = home.open().await;
    other.enqueue(after(hours(9))).await.unwrap();
    let queue = home.open().await;
    queue.register_wake_up(service(ServiceManager::Systemd)).await.unwrap();
    assert_eq!(home.set_in(), Some(540));
    let unit = home.read(".config/systemd/user/default.target.wants/app.service");
    assert!(
        unit.contains(r#"ExecStart="/opt/my app" "--woken" "a \"b\" & $$c""#)
            && !unit.contains("Restart=")
    );

    other.enqueue(after(hours(10))).await.unwrap();
    assert_eq!(home.set_in(), None);
    other.enqueue(after(hours(8))).await.unwrap();
    assert_eq!(home.set_in(), Some(480));
    queue
        .schedule(Schedule::every("s", hours(2)).starting(queue.now() + hours(2)).chain(job("A")))
        .await
        .unwrap();
    assert_eq!(home.set_in(), Some(120));
    let mut db = connect(&queue);
    let transaction = db.transaction().unwrap();
    queue.enqueue_in(&transaction, after(hours(1))).unwrap();
    transaction.commit().unwrap();
    assert_eq!(home.set_in(), Some(60));

    queue.enqueue(job("now")).await.unwrap();
    assert!(home.read("calls").contains("systemctl --user start --no-block app.service"));
    assert_eq!(home.set_in(), Some(0));
    assert_eq!(worker(&queue).run_woken().await.unwrap().unwrap().counts().of(State::Succeeded), 1);
    assert_eq!(home.set_in(), Some(60));
    worker(&queue).run_woken().await.unwrap();
    assert_eq!(home.set_in(), Some(60), "a login sets it again");
    let next = queue.wake_up().await.unwrap().unwrap().next_at().unwrap();
    assert!(next.duration_since(SystemTime::now()).unwrap() > mins(59));

    assert!(other.remove_wake_up().await.unwrap() && !queue.remove_wake_up().await.unwrap());
    assert!(home.calls().contains("systemctl --user stop app.timer"));
    let left = walkdir::WalkDir::new(home.0.join(".config")).into_iter().flatten();
    assert_eq!(left.filter(|entry| !entry.file_type().is_dir()).count(), 0);
    queue.enqueue(job("now")).await.unwrap();
    assert_eq!(home.calls(), "");
}

#[tokio::test]
async fn work_that_cannot_run_is_looked_at_slowly_and_paused_work_not_at_all() {
    let Some(home) = Home::in_own_process() else { return };
    let queue = home.registered().await;
    queue.enqueue_all([job("A").requires("vpn"), Work::named("unknown")]).await.unwrap();
    assert_eq!(home.set_in(), Some(0));
    worker(&queue).run_woken().await.unwrap().unwrap();
    assert_eq!(home.set_in(), Some(5));
    queue.set_limit("other", Limit::new().rate(1, secs(1))).await.unwrap();
    assert_eq!(home.set_in(), None);
    queue.enqueue(job("B").requires("vpn")).await.unwrap();
    assert_eq!(home.set_in(), Some(0));

    queue.pause(Scope::All).await.unwrap();
    worker(&queue).run_woken().await.unwrap().unwrap();
    assert_eq!(queue.wake_up().await.unwrap().unwrap().next_at(), None);
    assert_eq!(home.read(".config/systemd/user/app.timer"), "");
    queue.resume(Scope::All).await.unwrap();
    assert_eq!(home.set_in(), Some(0));
}

#[tokio::test]
async fn an_open_application_is_left_alone_and_hands_its_work_over_when_it_quits() {
    let Some(home) = Home::in_own_process() else { return };
    let (queue, woken) = (home.registered().await, home.open().await);
    let hangs = |ctx: Context, ()| async move { Err::<(), _>(ctx.stopped().await.into()) };
    let open = queue.worker().handle_named("job", hangs).start().await.unwrap();
    let id = queue.enqueue(job("A")).await.unwrap().work();
    until(&queue, id, is(State::Running)).await;
    assert_eq!(home.set_in(), Some(5), "in case it crashes");
    queue.enqueue(after(secs(20)).queue("later")).await.unwrap();
    assert_eq!(home.set_in(), Some(1));

    assert!(worker(&woken).run_woken().await.unwrap().is_none());
    assert_eq!(home.set_in(), Some(1));
    let of_another_program =
        woken.worker().handle_named("other", |_: Context, ()| async { Ok(()) });
    assert!(of_another_program.run_woken().await.unwrap().is_some());
    let with_more_met = worker(&woken).condition("vpn", true);
    assert!(with_more_met.run_woken().await.unwrap().is_some());
    home.calls();
    open.shutdown().await.unwrap();
    assert!(home.calls().contains("systemctl --user start --no-block app.service"));
}

#[tokio::test]
async fn neither_a_copy_nor_a_queue_that_has_lost_the_name_touches_the_timer() {
    let Some(home) = Home::in_own_process() else { return };
    let queue = home.registered().await;
    queue.backup(home.0.join("copy.db")).await.unwrap();
    let copy = Queue::open(home.0.join("copy.db")).await.unwrap();
    copy.enqueue(after(hours(1))).await.unwrap();
    assert_eq!((home.calls(), copy.wake_up().await.unwrap()), (String::new(), None));

    copy.register_wake_up(service(ServiceManager::Systemd)).await.unwrap();
    assert_eq!(home.set_in(), Some(60));
    queue.enqueue(job("now")).await.unwrap();
    assert!(!queue.remove_wake_up().await.unwrap());
    assert_eq!(home.calls(), "");
}

#[tokio::test]
async fn a_manager_that_fails_refuses_a_registration_and_loses_no_work() {
    let Some(home) = Home::in_own_process() else { return };
    let queue = home.open().await;
    assert_says(queue.register_wake_up(Service::new("../x")).await, "a service's name has only");
    assert_says(temporary().await.register_wake_up(Service::new("app")).await, "invalid wake-up");
    fs::write(home.0.join("broken"), "").unwrap();
    let error = assert_says(
        queue.register_wake_up(service(ServiceManager::Systemd)).await,
        "could not register",
    );
    assert!(std::error::Error::source(&error).unwrap().to_string().ends_with("no bus"));
    assert_eq!(
        (home.read(".config/systemd/user/app.service"), queue.wake_up().await.unwrap()),
        (String::new(), None)
    );

    fs::remove_file(home.0.join("broken")).unwrap();
    let queue = home.registered().await;
    fs::write(home.0.join("broken"), "").unwrap();
    queue.enqueue(after(hours(1))).await.unwrap();
    fs::remove_file(home.0.join("broken")).unwrap();
    home.calls();
    home.open().await.enqueue(after(hours(2))).await.unwrap();
    assert_eq!(home.set_in(), Some(60));
}

#[tokio::test]
async fn launchd_and_task_scheduler_get_the_same_times() {
    let Some(home) = Home::in_own_process() else { return };
    let queue = home.open().await;
    queue.register_wake_up(service(ServiceManager::Launchd)).await.unwrap();
    home.calls();
    queue.enqueue(job("A").run_at(at("2090-12-31T23:58:20.5Z"))).await.unwrap();
    let timer = home.read(data_folder().unwrap().join("services/app.timer.plist"));
    let first = [("Month", 1), ("Day", 1), ("Hour", 8), ("Minute", 59)];
    let first =
        first.map(|(key, number)| format!("<key>{key}</key><integer>{number}</integer>")).concat();
    assert!(timer.contains(&format!("<array>\n    <dict>{first}</dict>")), "{timer}");
    let calls = home.calls();
    assert!(
        calls.starts_with("launchctl bootstrap gui/") && calls.ends_with("/app.timer.plist\n"),
        "{calls}"
    );
    let agent = home.read("Library/LaunchAgents/app.plist");
    assert!(
        agent.contains("<string>a \"b\" &amp; $c</string>")
            && agent.contains("<key>KeepAlive</key><false/>")
    );

    queue.register_wake_up(service(ServiceManager::TaskScheduler)).await.unwrap();
    assert_eq!(fs::read_dir(home.0.join("Library/LaunchAgents")).unwrap().count(), 0);
    assert!(home.calls().contains("schtasks /Create /F /TN app-me /XML "));
    let bytes = fs::read(service(ServiceManager::TaskScheduler).file().unwrap()).unwrap();
    let task = String::from_utf16(&Vec::from_iter(
        bytes.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it)),
    ))
    .unwrap();
    for part in [
        "</LogonTrigger>\n    <TimeTrigger><StartBoundary>2090-12-31T23:58:21Z</StartBoundary>",
        r#"<Arguments>"--woken" "a \"b\" &amp; $c"</Arguments>"#,
        "<DisallowStartIfOnBatteries>false",
    ] {
        assert!(task.contains(part), "{part} is not in {task}");
    }
    assert_says(service(ServiceManager::TaskScheduler).args(["%PATH%"]).text(), "for a variable");
    assert_says(service(ServiceManager::TaskScheduler).env("A", "b").text(), "the variable A");
}

#[tokio::test]
async fn a_worker_of_fewer_queues_is_not_the_open_application() {
    let Some(home) = Home::in_own_process() else { return };
    let queue = home.registered().await;
    let _narrow = worker(&queue).queues(["mail"]).start().await.unwrap();
    queue.enqueue(job("A")).await.unwrap();
    assert!(worker(&queue).queues(["mail"]).run_woken().await.unwrap().is_none());
    assert_eq!(worker(&queue).run_woken().await.unwrap().unwrap().counts().of(State::Succeeded), 1);
}

#[tokio::test]
async fn a_restored_backup_gets_its_timer_from_a_service_that_was_registered_anew() {
    let Some(home) = Home::in_own_process() else { return };
    let queue = home.registered().await;
    let work = queue.enqueue(after(hours(1))).await.unwrap().work();
    queue.backup(home.0.join("copy.db")).await.unwrap();
    queue.cancel(work).await.unwrap();
    queue.remove_wake_up().await.unwrap();
    queue.close().await.unwrap();
    home.registered().await.close().await.unwrap();
    Queue::restore(home.0.join("copy.db"), home.0.join("jobs.db")).await.unwrap();
    assert_eq!(home.set_in(), Some(60));
}

#[tokio::test]
async fn a_restore_keeps_the_wake_up_whatever_the_backup_and_the_old_file_hold() {
    let Some(home) = Home::in_own_process() else { return };
    let (path, other) =
        (home.0.join("jobs.db"), Queue::open(home.0.join("other.db")).await.unwrap());
    other.enqueue(after(hours(1))).await.unwrap();
    other.backup(home.0.join("without.db")).await.unwrap();
    other.register_wake_up(Service::new("other").manager(ServiceManager::Systemd)).await.unwrap();
    other.backup(home.0.join("with-another.db")).await.unwrap();
    home.registered().await.close().await.unwrap();

    let mishaps: [fn(&Path); 3] =
        [|_| (), |path| fs::write(path, "damaged").unwrap(), |path| fs::remove_file(path).unwrap()];
    for backup in ["without.db", "with-another.db"] {
        for mishap in mishaps {
            mishap(&path);
            Queue::restore(home.0.join(backup), &path).await.unwrap();
            assert_eq!(home.set_in(), Some(60), "{backup}");
            let queue = home.open().await;
            assert_eq!(queue.wake_up().await.unwrap().unwrap().name(), "app");
            queue.enqueue(job("now")).await.unwrap();
            assert_eq!(home.set_in(), Some(0));
            queue.close().await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_refused_registration_leaves_the_service_that_had_the_name() {
    let Some(home) = Home::in_own_process() else { return };
    for manager in [ServiceManager::Systemd, ServiceManager::Launchd, ServiceManager::TaskScheduler]
    {
        service(manager).install().unwrap();
        let read = || fs::read(service(manager).file().unwrap()).unwrap();
        let before = read();
        fs::write(home.0.join("broken"), "").unwrap();
        home.open().await.register_wake_up(service(manager)).await.unwrap_err();
        assert_eq!(read(), before, "{manager:?}");
        fs::remove_file(home.0.join("broken")).unwrap();
    }
}
