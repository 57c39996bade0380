//! What handlers log.

use crate::support::*;

async fn log(rig: &Rig, label: &str) -> String {
    String::from_utf8(rig.log(rig.id(label).await, 0, u64::MAX).await.unwrap()).unwrap()
}

#[tokio::test]
async fn a_log_is_read_while_it_grows_and_spans_attempts_and_crashes() {
    let mut rig = Rig::new().await;
    rig.on("A", |ctx| async move {
        ctx.log_bytes(b"half a line");
        ctx.sleep(secs(1)).await?;
        ctx.log(format_args!("attempt {}", ctx.attempt()));
        if ctx.attempt() == 1 { Err("no".into()) } else { Ok(Value::Null) }
    });
    rig.run(job("A")).await;
    assert_eq!(log(&rig, "A").await, "half a line");
    rig.crash().await;
    rig.start().await;
    rig.pass(hours(1)).await;
    let again = "[workchain] started again\nhalf a line\n";
    let whole = format!("half a line{again}attempt 1\n{again}attempt 2\n");
    assert_eq!(log(&rig, "A").await, whole);

    let id = rig.id("A").await;
    for (from, most) in [(0, 0), (3, 5), (9, 40), (11, 1), (60, 1000), (1000, 1)] {
        let expected = Vec::from_iter(whole.bytes().skip(from).take(most));
        assert_eq!(rig.log(id, from as u64, most as u64).await.unwrap(), expected);
    }
    assert_eq!(rig.log(999.into(), u64::MAX, u64::MAX).await.unwrap(), b"");
}

#[tokio::test]
async fn a_flood_keeps_its_start_and_its_end_whatever_bytes_it_holds() {
    let rig = Rig::new().await;
    rig.on("A", |ctx| async move {
        (0..=255).for_each(|byte| ctx.log_bytes(&vec![byte; 1 << 16]));
        Ok(Value::Null)
    });
    let log = rig.log(rig.run(job("A")).await.work(), 0, u64::MAX).await.unwrap();
    let gap = format!("\n[workchain] {} bytes were left out here\n", 7 << 20);
    let bytes = |range: std::ops::RangeInclusive<u8>| range.flat_map(|it| vec![it; 1 << 16]);
    assert!(log.into_iter().eq(bytes(0..=127).chain(gap.bytes()).chain(bytes(240..=255))));
}

#[tokio::test]
async fn a_job_tells_the_length_of_its_log() {
    let rig = Rig::new().await;
    rig.on("A", |ctx| async move {
        ctx.log("four");
        Ok(Value::Null)
    });
    rig.run(job("A").then(job("B"))).await;
    assert_eq!([rig.work("A").await.log_length(), rig.work("B").await.log_length()], [5, 0]);
}
