//! A connection that is lost at the worst moment, and a lease that cannot be renewed.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::server::*;

/// Relays to the server, and once ends a connection in place of the bytes that it is told of.
struct Relay {
    url: String,
    cut_at: Arc<Mutex<Option<&'static [u8]>>>,
}

impl Relay {
    fn to(queue: &Queue) -> Self {
        let (listener, url) = (TcpListener::bind("127.0.0.1:0").unwrap(), url_of(queue));
        let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
        let url =
            url.replace(&server, &listener.local_addr().unwrap().to_string()) + "&sslmode=disable";
        let cut_at = Arc::new(Mutex::new(None::<&[u8]>));
        let shared = cut_at.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let far = TcpStream::connect(&server).unwrap();
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (mut from, mut to, cut_at) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), shared.clone());
                    to.set_nodelay(true).unwrap();
                    std::thread::spawn(move || {
                        let mut buffer = vec![0; 1 << 16];
                        while let Ok(length @ 1..) = from.read(&mut buffer) {
                            let holds = |mark: &mut &[u8]| {
                                buffer[..length].windows(mark.len()).any(|it| it == *mark)
                            };
                            if cut_at.lock().unwrap().take_if(holds).is_some()
                                || to.write_all(&buffer[..length]).is_err()
                            {
                                break;
                            }
                        }
                        drop((from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both)));
                    });
                }
            }
        });
        Self { url, cut_at }
    }

    async fn cutting<T>(&self, mark: &'static [u8], call: impl Future<Output = T>) -> T {
        *self.cut_at.lock().unwrap() = Some(mark);
        let outcome = unless_hung(call).await;
        assert_eq!(*self.cut_at.lock().unwrap(), None, "nothing was cut");
        outcome
    }
}

/// The server's word that it has committed.
const COMMITTED: &[u8] = b"C\0\0\0\x0bCOMMIT\0";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn an_enqueue_whose_commit_is_cut_off_is_stored_once_whether_or_not_it_had_landed() {
    let rig = rig().await;
    let relay = Relay::to(&rig);
    let queue = Queue::open(&relay.url).await.unwrap();
    let lost = relay.cutting(b"never arrives", queue.enqueue(job("never arrives"))).await.unwrap();
    let landed = relay.cutting(COMMITTED, queue.enqueue(job("landed"))).await.unwrap();
    assert_eq!(rig.states().await, "never arrives:enqueued landed:enqueued");
    assert_eq!(
        [rig.id("never arrives").await, rig.id("landed").await],
        [lost.work(), landed.work()]
    );
    let read = relay.cutting(b"\"landed\"", queue.get(landed.work())).await;
    assert_eq!(read.unwrap().unwrap().label(), "landed");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_claim_and_a_result_whose_answers_are_lost_run_the_work_once() {
    let (rig, calls) = (rig().await, Notes::default());
    let relay = Relay::to(&rig);
    let (queue, notes, cut_at) =
        (Queue::open(&relay.url).await.unwrap(), calls.clone(), relay.cut_at.clone());
    let _workers = start_all(std::slice::from_ref(&queue), 1, move |ctx, _| async move {
        notes.lock().unwrap().push((ctx.label().to_owned(), ctx.attempt()));
        ctx.log("once");
        *cut_at.lock().unwrap() = Some(COMMITTED);
        Ok(Value::Null)
    })
    .await;
    let receipt = relay.cutting(COMMITTED, async {
        let receipt = queue.enqueue(job("A").then(job("B"))).await.unwrap();
        queue.wait(receipt.run()).await.map(|_| receipt)
    });
    let last = receipt.await.unwrap().work();
    assert_eq!(*calls.lock().unwrap(), [("A".to_owned(), 1), ("B".to_owned(), 1)]);
    assert_eq!(rig.states().await, "A:succeeded B:succeeded");
    assert_eq!(rig.log(last, 0, 100).await.unwrap(), b"once\n");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_worker_that_cannot_renew_stops_its_handlers_within_the_lease_and_goes_on_later() {
    let queue = Queue::builder().lease(secs(3)).temporary_on(&url()).await.unwrap();
    let (tell, mut told) = tokio::sync::mpsc::unbounded_channel();
    let _workers = start_all(std::slice::from_ref(&queue), 1, move |ctx, _| async move {
        tell.send(None)?;
        let reason = ctx.sleep(hours(1)).await.unwrap_err();
        tell.send(Some(reason.clone()))?;
        Err(reason.into())
    })
    .await;
    let id = queue.enqueue(job("A")).await.unwrap().work();
    assert_eq!(told.recv().await.unwrap(), None);
    let mut db = client(&queue).await;
    let tx = db.transaction().await.unwrap();
    tx.batch_execute("SELECT FROM workchain_workers FOR NO KEY UPDATE").await.unwrap();
    assert_eq!(unless_hung(told.recv()).await.unwrap(), Some(StopReason::CutOff));
    assert!(queue.workers().await.unwrap()[0].is_alive());
    unless_hung(until(&queue, id, is(State::Enqueued))).await;

    tx.rollback().await.unwrap();
    assert_eq!(unless_hung(told.recv()).await.unwrap(), None);
    let work = queue.get(id).await.unwrap().unwrap();
    assert_eq!((work.attempts(), work.history()[0].end()), (1, AttemptEnd::Interrupted));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_watch_that_the_log_of_commits_has_left_behind_still_sees_each_final_state() {
    let mut rig = rig().await;
    rig.start().await;
    rig.run(job("done")).await;
    rig.run(job("A").delay(secs(1))).await;
    let mut watch = rig.watch(Filter::all().kind("job"));
    let mut next = async || {
        unless_hung(watch.next()).await.map(|it| format!("{}:{}", it.label(), it.state())).unwrap()
    };
    assert_eq!([next().await, next().await], ["done:succeeded", "A:enqueued"]);
    rig.pass(secs(1)).await;
    rig.run(job("B")).await;
    let db = client(&rig).await;
    db.batch_execute("UPDATE workchain_commits SET at = at - interval '1 hour'").await.unwrap();
    while count(&db, "SELECT count(trimmed) FROM workchain_commits").await == 0 {
        rig.enqueue(Work::named("noise")).await.unwrap();
    }
    assert_eq!([next().await, next().await], ["A:succeeded", "B:succeeded"]);
}
