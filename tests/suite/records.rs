//! Records that a program keeps in its queue.

use crate::support::*;

#[tokio::test]
async fn records_are_read_by_name_and_by_prefix() {
    let queue = temporary().await;
    let last = char::MAX;
    for name in ["a", "a/", "a/1", "a/é", &format!("a/{last}{last}"), "a0", "b%", "b1"] {
        queue.set_record(name, name.len()).await.unwrap();
    }
    let names = async |prefix: &str| {
        Vec::from_iter(queue.records::<u32>(prefix).await.unwrap().into_keys()).join(" ")
    };
    assert_eq!(names("a/").await, format!("a/ a/1 a/é a/{last}{last}"));
    assert_eq!(names(&format!("a/{last}")).await, format!("a/{last}{last}"));
    assert_eq!(names("b%").await, "b%");
    assert_eq!(names("a\0").await, "");
    assert_eq!(queue.records::<u32>("").await.unwrap().len(), 8);

    queue.set_record("a", ()).await.unwrap();
    assert_eq!(queue.record("a").await.unwrap(), Some(Value::Null));
    assert_says(queue.record::<String>("a0").await, "the record");
    assert_says(queue.set_record("", 1).await, "empty");
    assert!(queue.remove_record("a").await.unwrap());
    assert!(!queue.remove_record("a").await.unwrap());
    assert_eq!(queue.record::<Value>("a").await.unwrap(), None);
}

#[tokio::test]
async fn a_record_lets_only_one_of_two_callers_enqueue() {
    let queue = temporary().await;
    let advance = async |seen: Option<u32>, to: u32| {
        let mut batch = Batch::new();
        batch.require_record("cursor", seen.as_ref());
        batch.set_record("cursor", to);
        batch.enqueue(job("A"));
        queue.commit(batch).await
    };
    advance(None, 1).await.unwrap();
    assert_says(advance(None, 5).await, "the record \"cursor\" has changed");
    advance(Some(1), 2).await.unwrap();
    assert_says(advance(Some(1), 5).await, "has changed");
    assert_eq!(queue.record("cursor").await.unwrap(), Some(2));
    assert_eq!(queue.counts(Filter::all()).await.unwrap().total(), 2);

    let folder = tempfile::tempdir().unwrap();
    queue.backup(folder.path().join("copy.db")).await.unwrap();
    let copy = Queue::open(folder.path().join("copy.db")).await.unwrap();
    assert_eq!(copy.record("cursor").await.unwrap(), Some(2));
}
