//! workchain beside River on one PostgreSQL server.

use anyhow::Result;
use harness::CONCURRENCY;
use harness_postgres::Database;

use crate::contenders::{Samples, build, call, figure, three_digits};

const TURNS: usize = 3;
/// The concurrency of River's own benchmark.
const ADVISED: usize = 2000;
/// Workers, and the concurrency of each.
const SHAPES: [(usize, usize); 4] = [(1, ADVISED), (2, ADVISED), (4, ADVISED), (1, CONCURRENCY)];

/// A database of waiting jobs, which each drain copies.
struct Loaded {
    contender: &'static str,
    database: Database,
}

impl Loaded {
    fn new(contender: &'static str, options: &[&str]) -> Result<Self> {
        let database = Database::empty(&[&[contender], options].concat().join("_"))?;
        build(contender)?;
        call(contender, &[&["postgres", "load", database.name()], options].concat())?;
        Ok(Self { contender, database })
    }
}

/// The runs of one contender in one shape.
#[derive(Default)]
struct Drains {
    rate: Samples,
    wal_bytes: Samples,
    commits: Samples,
    cpu_seconds: Samples,
    checkpointed: bool,
}

impl Drains {
    fn add(&mut self, loaded: &Loaded, (workers, concurrency): (usize, usize)) -> Result<()> {
        let (workers, concurrency) = (workers.to_string(), concurrency.to_string());
        let arguments = ["postgres", "drain", loaded.database.name(), &workers, &concurrency];
        let figures = call(loaded.contender, &arguments)?;
        self.rate.push(figure(&figures, "value")?);
        self.wal_bytes.push(figure(&figures, "wal_bytes_per_job")?);
        self.commits.push(figure(&figures, "commits_per_job")?);
        self.cpu_seconds.push(figure(&figures, "cpu_seconds")?);
        self.checkpointed = figures["checkpointed"] == true;
        Ok(())
    }

    /// Three cells: this rate, the other, and their ratio.
    fn against(&self, other: &Self) -> String {
        let ratio = self.rate.median().zip(other.rate.median());
        let ratio = ratio.map_or("–".into(), |(this, other)| format!("**{:.2}**", this / other));
        format!("{} | {} | {ratio}", self.rate.show(), other.rate.show())
    }

    fn costs(&self) -> String {
        [&self.wal_bytes, &self.commits, &self.cpu_seconds]
            .map(|samples| samples.median().map_or("–".into(), three_digits))
            .join(" | ")
    }
}

struct Row {
    title: String,
    workchain: Drains,
    river: Drains,
    /// workchain beside the waiting rows.
    beside: Option<Drains>,
}

pub fn report() -> Result<()> {
    let rows = measure()?;
    println!("\n### PostgreSQL: a drain of 100,000 jobs, jobs/s\n");
    println!("| | workchain | river | lead |\n|---|--:|--:|--:|");
    for row in &rows {
        println!("| {} | {} |", row.title, row.workchain.against(&row.river));
    }

    println!("\n### PostgreSQL: workchain beside 1,000,000 waiting rows, jobs/s\n");
    println!("| | beside them | alone | ratio |\n|---|--:|--:|--:|");
    for row in &rows {
        if let Some(beside) = &row.beside {
            println!("| {} | {} |", row.title, beside.against(&row.workchain));
        }
    }

    println!("\n### PostgreSQL: what a drain costs\n");
    println!("| | | WAL bytes a job | commits a job | client CPU, s |\n|---|---|--:|--:|--:|");
    for row in &rows {
        println!("| {} | workchain | {} |", row.title, row.workchain.costs());
        if let Some(beside) = &row.beside {
            println!("| | workchain beside waiting rows | {} |", beside.costs());
        }
        println!("| | river | {} |", row.river.costs());
    }
    if !rows[0].workchain.checkpointed {
        println!("\nNo drain began with a CHECKPOINT, since the role lacks pg_checkpoint.");
    }
    Ok(())
}

fn measure() -> Result<Vec<Row>> {
    eprintln!("postgres: loading");
    let workchain = Loaded::new("workchain", &[])?;
    let river = Loaded::new("river", &[])?;
    let crowded = Loaded::new("workchain", &["beside"])?;
    let mut rows = Vec::new();
    for shape @ (workers, concurrency) in SHAPES {
        let noun = if workers == 1 { "worker" } else { "workers" };
        let mut row = Row {
            title: format!("{workers} {noun} of {} at a time", three_digits(concurrency as f64)),
            workchain: Drains::default(),
            river: Drains::default(),
            beside: (shape == SHAPES[0]).then(Drains::default),
        };
        eprintln!("postgres: {}", row.title);
        let mut order = vec![(&mut row.workchain, &workchain), (&mut row.river, &river)];
        order.extend(row.beside.as_mut().map(|drains| (drains, &crowded)));
        for _ in 0..TURNS {
            order.iter_mut().try_for_each(|(drains, loaded)| drains.add(loaded, shape))?;
            // Each turn starts with another contender.
            order.rotate_left(1);
        }
        rows.push(row);
    }
    Ok(rows)
}
