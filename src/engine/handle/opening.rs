//! Opening the store and starting the writer, and closing both.

use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;

use tokio::sync::{Semaphore, oneshot, watch};

use super::{Engine, INBOX_KIB, READERS, Shared, WriterThread};
use crate::engine::off_thread::off_thread;
use crate::engine::writer::{self, Leave, Message, Writer, WriterHandle};
use crate::engine::{Config, Scratch};
use crate::host::{OpenDatabase, Process};
use crate::store::{Database, Location};
use crate::{Error, Result};

impl Engine {
    pub(crate) async fn open(location: Location, config: Config) -> Result<Self> {
        off_thread(move || Self::open_now(location, config)).await
    }

    /// Another handle with a writer of its own, as another process would have.
    pub(crate) async fn open_again(&self) -> Result<Self> {
        let location = self.0.database.path().map(|path| Location::File(path.to_owned()));
        Self::open(location.unwrap_or_else(|| self.0.location.clone()), self.0.config.clone()).await
    }

    fn open_now(location: Location, mut config: Config) -> Result<Self> {
        config.store_options.clock = config.store_options.clock.afresh();
        if !cfg!(feature = "second-sqlite")
            && matches!(&location, Location::File(path) if OpenDatabase::is_inherited(path))
        {
            return Err(Error::Forked);
        }
        let (database, connection) = Database::open(&location, &config.store_options)?;
        let (open_file, (is_running, ended)) =
            (database.path().map(OpenDatabase::new), mpsc::channel());
        let coordination =
            database.coordination_dir(config.scratch.as_deref().map(Scratch::folder));
        let (outbox, inbox) = writer::channel();
        let (commits_out, commits) = watch::channel(Ok(()));
        let writer =
            Writer::new(connection, outbox.clone(), commits_out, coordination.clone(), &config);
        let handle =
            WriterHandle::new(writer, outbox, database.address(), coordination.is_of_server());
        let (scratch, tracing) =
            (config.scratch.clone(), tracing::dispatcher::get_default(Clone::clone));
        let own = handle.clone();
        let thread = std::thread::Builder::new().name("workchain-writer".into()).spawn(move || {
            // A subscriber that was set for the opening thread alone gets the writer's events too.
            let _scope = (!tracing.is::<tracing::subscriber::NoSubscriber>())
                .then(|| tracing::dispatcher::set_default(&tracing));
            own.serve(inbox);
            drop((open_file, scratch, is_running));
        });
        thread.map_err(|error| Error::io("start the writer", error))?;
        let writer = WriterThread { handle, ended: Mutex::new(ended) };
        let memory = Arc::new(Semaphore::new(INBOX_KIB as usize));
        Ok(Self(Arc::new(Shared {
            database,
            writer,
            coordination,
            memory,
            readers: Arc::new(Semaphore::new(READERS as usize)),
            closing: Default::default(),
            process: Process::current(),
            commits,
            location,
            config,
            queue_id: OnceLock::new(),
            bulk_checked_at: Mutex::default(),
            crash: OnceLock::new(),
        })))
    }

    pub(crate) async fn close(&self) -> Result<()> {
        self.check_process()?;
        let _alone = self.0.closing.write().await;
        if self.0.readers.is_closed() {
            return Ok(());
        }
        // All are asked before any is waited for, so that their grace periods run together.
        let mut shutdowns = Vec::new();
        for worker in self.ask(Message::Workers).await? {
            let (reply, answer) = oneshot::channel();
            self.send(Message::Leave(worker, Leave::Now { grace: None, reply: Some(reply) }));
            shutdowns.push(answer);
        }
        for shutdown in shutdowns {
            if let Ok(Err(stuck @ Error::Stuck(_))) = shutdown.await {
                return Err(stuck);
            }
        }
        let no_reads = self.0.readers.acquire_many(READERS).await;
        self.0.readers.close();
        drop(no_reads);
        let engine = self.clone();
        off_thread(move || {
            engine.0.database.close_readers();
            engine.0.writer.stop(Message::Close, Duration::MAX);
            Ok(())
        })
        .await
    }
}
