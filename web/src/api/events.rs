//! Live updates. A stream looks now and then, and tells of what has changed. Following every commit
//! instead would cost more the busier the queue is.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Query, State};
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use crate::app::{App, Shop};
use crate::refusal::{Refusal, Result};
use crate::view::{Overview, RunDetail, TaskDetail};

const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_FOR_RUN: Duration = Duration::from_millis(400);
/// A stream rests at least this many times as long as its last look took.
const REST: u32 = 20;

#[derive(Clone, Copy, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(super) struct Topics {
    /// Send `run` events, which are as `/api/runs/{run}`.
    run: Option<i64>,
    /// Send `task` events, which are as `/api/tasks/{task}`. `log_length` tells when its log has grown.
    task: Option<i64>,
}

type News = Vec<(&'static str, String)>;

/// Server-sent events: each topic as it stands, and again whenever it has changed
///
/// With no topic, they are `overview` events, which are as `/api/overview`. Steps in between can be
/// missed, and the last state never is. A `refusal` event says why a look failed, and looks go on.
#[utoipa::path(get, path = "/api/events", params(Topics),
    responses((status = OK, body = String, content_type = "text/event-stream")))]
pub(super) async fn follow(
    State(app): Shop,
    Query(topics): Query<Topics>,
) -> Result<Sse<impl Stream<Item = std::result::Result<Event, Infallible>>>> {
    let (began, closing) = (Instant::now(), app.closing.clone());
    let first = look(&app, topics).await?;
    let later = stream::unfold(
        (app, began.elapsed()),
        move |(app, took): (Arc<App>, Duration)| async move {
            let pause = if topics.run.or(topics.task).is_some() { PAUSE_FOR_RUN } else { PAUSE };
            tokio::time::sleep(pause.max(took * REST).min(10 * PAUSE)).await;
            let began = Instant::now();
            let news = look(&app, topics)
                .await
                .or_else(|refusal| Ok::<_, Refusal>(vec![told("refusal", &refusal)?]));
            Some((news.ok()?, (app, began.elapsed())))
        },
    );
    let mut last = HashMap::new();
    let events = stream::iter([first]).chain(later).flat_map(move |news: News| {
        let before = std::mem::replace(&mut last, HashMap::from_iter(news.clone()));
        let changed = news.into_iter().filter(move |(topic, data)| before.get(topic) != Some(data));
        stream::iter(changed.map(|(topic, data)| Ok(Event::default().event(topic).data(data))))
    });
    Ok(Sse::new(events.take_until(closing)).keep_alive(KeepAlive::default()))
}

async fn look(app: &App, topics: Topics) -> Result<News> {
    let mut news = Vec::new();
    if let Some(run) = topics.run {
        news.push(told("run", &RunDetail::of(app, run).await?)?);
    }
    if let Some(task) = topics.task {
        news.push(told("task", &TaskDetail::of(app, task).await?)?);
    }
    if news.is_empty() {
        news.push(told("overview", &Overview::of(app, 1).await?)?);
    }
    Ok(news)
}

fn told(topic: &'static str, view: &impl Serialize) -> Result<(&'static str, String)> {
    Ok((topic, serde_json::to_string(view).map_err(Refusal::internal)?))
}
