//! Producers and workers in processes of their own, killed and stopped at random.
//!
//! Each writes its events to a journal of its own, with their times, which give the order in which they happened.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;

use crate::durable;
use crate::round::*;
use crate::support::child::{Child, role, say, until_dismissed};
use crate::support::*;
use crate::workload::{self, Event, Order, Witness};

const CAST: [&str; 5] = ["worker", "worker", "worker", "producer", "producer"];

#[tokio::test]
async fn killed_and_stopped_processes_lose_nothing_and_repeat_no_success() {
    let finish = async |queue: &Queue, path: &Path, witness: &Witness| {
        workload::work_off(queue, workload::worker(queue, witness, Duration::ZERO)).await;
        workload::assert_all_done_once(queue, &read_journal(path)).await
    };
    kill_rounds(false, finish).await;
}

#[tokio::test]
async fn kills_repeat_no_recorded_step_lose_no_signal_and_leave_no_caller_asleep() {
    let finish = async |queue: &Queue, path: &Path, witness: &Witness| {
        durable::finish(queue, witness, &read_journal(path)).await;
        durable::assert_all_done_once(queue, &read_journal(path)).await
    };
    kill_rounds(true, finish).await;
}

/// `finish` runs the queue to its end, checks it, and returns how many calls the kills cut short.
async fn kill_rounds(has_steps: bool, finish: impl AsyncFn(&Queue, &Path, &Witness) -> usize) {
    if let Some((role, path)) = role() {
        tokio::select! {
            () = play(&role, &path, has_steps) => unreachable!(),
            () = until_dismissed() => return,
        }
    }
    let mut random = seeded();
    // Each file is new, so that some kills land while it is being made.
    let (files, kills_each) = quick_or_long((1, 80), (5, 200));
    for _ in 0..files {
        let (_folder, path) = new_path();
        let witness = journal(&path);
        harass(&path, kills_each, &witness, &mut random);

        let queue = Queue::open(&path).await.unwrap();
        let cut_short = finish(&queue, &path, &witness).await;
        let works = queue.counts(Filter::all()).await.unwrap().total();
        eprintln!("{kills_each} kills cut {cut_short} calls short, among {works} works");
        assert!(cut_short > 0, "no kill met a running handler, so this showed nothing");
    }
}

async fn play(role: &str, path: &Path, has_steps: bool) {
    let (part, seed) = role.split_once(' ').unwrap();
    let (queue, witness) = (Queue::open(path).await.unwrap(), journal(path));
    if part == "worker" {
        let worker = if has_steps { durable::worker } else { workload::worker };
        let _worker = worker(&queue, &witness, 30 * MILLI).start().await.unwrap();
        say("up");
        return std::future::pending().await;
    }
    let mut random = Rng::with_seed(seed.parse().unwrap());
    let mut runs = std::collections::VecDeque::new();
    say("up");
    loop {
        runs.push_back(match has_steps {
            true => vec![durable::place(&queue, &witness, &mut random).await],
            false => Order::any(&mut random).place(&queue, &witness).await.unwrap(),
        });
        // Enough to keep the workers busy, and no backlog that would take long to drain.
        if runs.len() > 6 {
            workload::see_finished(&queue, runs.pop_front().unwrap(), &witness).await;
        }
    }
}

struct Player {
    child: Child,
    is_up: bool,
    /// For how many more turns it stays stopped.
    stopped_for: u8,
}

impl Player {
    fn spawn(part: &str, path: &Path, random: &mut Rng) -> Self {
        let child = Child::spawn(&format!("{part} {}", random.u64(..)), path);
        Self { child, is_up: false, stopped_for: 0 }
    }

    fn stop_for(&mut self, turns: u8) {
        if (self.stopped_for == 0) != (turns == 0) {
            self.child.set_stopped(turns != 0);
        }
        self.stopped_for = turns;
    }

    fn kill(&mut self, witness: &Witness) {
        // Told first, since its work can be taken the moment that it dies.
        witness(Event::Dying { process: self.child.id() });
        self.child.kill();
        witness(Event::Dead { process: self.child.id() });
        assert!(Child::was_killed(self.child.finish().0), "it had ended by itself");
    }
}

fn harass(path: &Path, kills: usize, witness: &Witness, random: &mut Rng) {
    let mut players = CAST.map(|part| Player::spawn(part, path, random));
    for turn in 1..=kills {
        if random.u8(..3) == 0 {
            players[random.usize(..CAST.len())].stop_for(random.u8(1..5));
        }
        std::thread::sleep(Duration::from_micros(random.u64(..80_000)));
        let victim = random.usize(..CAST.len());
        players[victim].kill(witness);
        players[victim] = Player::spawn(CAST[victim], path, random);
        players.iter_mut().for_each(|it| it.stop_for(it.stopped_for.saturating_sub(1)));

        // On a slow machine, all might otherwise be killed before they had done anything.
        if turn % 8 == 0 {
            players.iter_mut().for_each(|player| player.stop_for(0));
            for player in players.iter_mut().filter(|player| !player.is_up) {
                assert_eq!(player.child.hear().as_deref(), Some("up"));
                player.is_up = true;
            }
        }
    }
    players.iter_mut().for_each(|player| player.kill(witness));
}

fn journal(database: &Path) -> Witness {
    let folder = database.with_file_name("journals");
    fs::create_dir_all(&folder).unwrap();
    let name = format!("{}-{}", std::process::id(), UNIX_EPOCH.elapsed().unwrap().as_nanos());
    let file = Mutex::new(File::create_new(folder.join(name)).unwrap());
    Arc::new(move |event| {
        let mut file = file.lock().unwrap();
        let line = serde_json::to_string(&(SystemTime::now(), event)).unwrap() + "\n";
        file.write_all(line.as_bytes()).unwrap();
    })
}

fn read_journal(database: &Path) -> Vec<Event> {
    let files = fs::read_dir(database.with_file_name("journals")).unwrap();
    let texts = Vec::from_iter(files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()));
    let parse = |line| match serde_json::from_str(line) {
        // A kill has cut it short.
        Err(error) if error.is_eof() => None,
        event => Some(event.unwrap()),
    };
    let mut events: Vec<(SystemTime, Event)> =
        texts.iter().flat_map(|it| it.lines()).filter_map(parse).collect();
    events.sort_by_key(|(time, _)| *time);
    events.into_iter().map(|(_, event)| event).collect()
}
