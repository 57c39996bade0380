//! The list of workers.

use crate::support::*;

#[tokio::test]
async fn workers_are_listed_with_their_groups_and_load_until_they_have_gone() {
    let mut rig = Rig::idle().await;
    rig.takes("A", hours(1));
    rig.start_with(|worker| worker.concurrency(3).condition("gpu", true)).await;
    rig.run(job("A")).await;
    let [worker] = &rig.workers().await.unwrap()[..] else { panic!("there is one worker") };
    assert_eq!(
        (worker.process(), worker.running(), worker.concurrency()),
        (std::process::id(), 1, 3)
    );
    assert_eq!(
        (Vec::from_iter(worker.groups()), Vec::from_iter(worker.kinds())),
        (vec!["gpu"], vec!["job", "other"])
    );
    assert!(worker.is_alive() && worker.last_seen().is_some() && !worker.host().is_empty());

    rig.crash().await;
    assert!(!rig.workers().await.unwrap()[0].is_alive());
    rig.succeeds("A");
    rig.start().await;
    assert_eq!(rig.workers().await.unwrap().len(), 1);
    rig.stop().await;
    assert_eq!(rig.workers().await.unwrap().len(), 0);
}
