//! Workers claim jobs from a table, most urgent first. Each job runs once.

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use diesel_lock::Error;
use diesel_lock::prelude::*;

table! {
    jobs {
        id -> Integer,
        priority -> Integer,
        status -> Text,
        version -> BigInt,
    }
}

#[derive(Debug, Queryable, Selectable, Versioned)]
struct Job {
    id: i32,
    priority: i32,
    status: String,
    version: i64,
}

/// On the servers, workers pass over each other's rows. On SQLite they take turns.
fn claim(conn: &mut SqliteConnection) -> Result<Vec<Job>, Error> {
    diesel_lock::transaction(conn, |conn| {
        let next =
            Job::lock().skip_locked().filter(jobs::status.eq("queued")).order(jobs::priority.desc()).limit(5);
        let claimed = next.load(conn)?.into_iter().map(|job| Job { status: "running".into(), ..job });
        Job::update_all_optimistic(conn, claimed.collect())
    })
}

fn work(url: &str) -> anyhow::Result<usize> {
    let conn = &mut SqliteConnection::establish(url)?;
    let mut done = 0;
    loop {
        let jobs = claim(conn)?;
        if jobs.is_empty() {
            return Ok(done);
        }
        for job in jobs {
            // The job runs here, outside any transaction. If it was cancelled meanwhile, the transition is refused.
            let finished = Job::transition(conn, job.id, jobs::status, ["running"], "done")?;
            done += usize::from(finished.into_result().is_ok());
        }
    }
}

fn main() -> anyhow::Result<()> {
    let directory = tempfile::tempdir()?;
    let url = &directory.path().join("jobs.db").display().to_string();
    SqliteConnection::establish(url)?.batch_execute(
        "PRAGMA journal_mode = WAL;
         CREATE TABLE customers (id INTEGER PRIMARY KEY);
         INSERT INTO customers VALUES (1);
         CREATE TABLE jobs (id INTEGER PRIMARY KEY, customer_id INTEGER NOT NULL REFERENCES customers (id),
             priority INTEGER NOT NULL, status TEXT NOT NULL, version BIGINT NOT NULL);
         CREATE INDEX jobs_next ON jobs (status, priority);
         WITH ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids LIMIT 200)
         INSERT INTO jobs SELECT id, 1, id % 7, 'queued', 1 FROM ids",
    )?;

    let done = std::thread::scope(|scope| {
        let workers = [(); 4].map(|()| scope.spawn(|| work(url)));
        workers
            .into_iter()
            .map(|worker| worker.join().expect("no worker panics"))
            .collect::<anyhow::Result<Vec<_>>>()
    })?;

    println!("the four workers ran {done:?} of 200 jobs");
    anyhow::ensure!(done.iter().sum::<usize>() == 200);
    Ok(())
}
