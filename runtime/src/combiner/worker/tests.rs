//! Explores the hand-offs between callers and the worker under shuttle's scheduler, on a store in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::SeqCst};

use shuttle::future::block_on;
use shuttle::scheduler::RandomScheduler;
use shuttle::thread;

use super::{Store, WaitPolicy, *};
use crate::combiner::inserts::Inserts;
use crate::combiner::job::{Answer, Job, Request, Writes, submit};
use crate::combiner::queue::Queue;
use crate::combiner::round::Outcome;
use crate::model::Versioned;
use crate::model::layout::Layout;
use crate::types::error::Error;
use crate::types::reply::Reply;
use crate::types::settings::Settings;

#[derive(Debug)]
struct Total(i64);

impl Versioned for Total {
    type Table = ();
    type Key = ();
    type Tenant = ();
    type Id = ();
    const LAYOUT: &'static Layout = &Layout::INVALID;
    fn id_of(_: &Self) {}
    fn id_from((): ()) {}
}

/// One number. A commit fails if a closure has made it negative.
#[derive(Clone, Default)]
struct Memory {
    total: Arc<AtomicI64>,
    largest_batch: Arc<AtomicUsize>,
}

impl Store<Total, ()> for Memory {
    async fn commit(
        &mut self,
        jobs: &mut [Job<Total, ()>],
        outcomes: &mut Vec<Outcome<Total>>,
        _: WaitPolicy,
    ) -> Result<(), Error> {
        self.largest_batch.fetch_max(jobs.len(), SeqCst);
        let mut row = Total(self.total.load(SeqCst));
        for job in jobs {
            let accepted = job.call.run(&mut row, &mut Inserts::new());
            outcomes.push(Outcome::Answer(if accepted {
                Answer::Saved(Total(row.0))
            } else {
                Answer::Refused
            }));
        }
        shuttle::future::yield_now().await;
        if row.0 < 0 {
            return Err(Error::NegativeAmount);
        }
        self.total.store(row.0, SeqCst);
        Ok(())
    }

    async fn release(&mut self) {}

    async fn give_way() {
        shuttle::future::yield_now().await;
    }

    fn sleep(_: Duration, _: EventListener) -> Reply<'static, bool> {
        Reply::Ready(false)
    }
}

type Jobs = Arc<Queue<Job<Total, ()>>>;

/// Runs `test` under many seeded schedules. shuttle fails a schedule in which anyone waits for ever.
fn explore(capacity: usize, test: fn(&Jobs, &Memory)) {
    shuttle::Runner::new(RandomScheduler::new_from_seed(4, 2_000), Default::default()).run(move || {
        let (queue, memory) = (Arc::new(Queue::new(capacity)), Memory::default());
        let worker = run(queue.consumer(), memory.clone());
        let worker = thread::spawn(|| block_on(worker));
        test(&queue, &memory);
        queue.close();
        assert!(worker.join().is_ok());
        assert!(memory.largest_batch.load(SeqCst) <= capacity);
    });
}

fn add(queue: Jobs, amount: i64) -> impl Future<Output = Result<Total, Error>> {
    let change = move |row: &mut Total, _: &mut Inserts<()>| {
        row.0 += amount;
        Ok::<_, Error>(())
    };
    let options = Settings::DEFAULT.into();
    let request = Request {
        id: (),
        writes: Writes::Always,
        options,
        tenant: None,
        row_settings: Vec::new(),
        claim: None,
    };
    async move { submit(&queue, request, change).await?.into_row() }
}

fn callers(queue: &Jobs, amounts: &[i64]) -> Vec<thread::JoinHandle<Result<Total, Error>>> {
    amounts
        .iter()
        .map(|&amount| add(queue.clone(), amount))
        .map(|call| thread::spawn(|| block_on(call)))
        .collect()
}

fn results(callers: Vec<thread::JoinHandle<Result<Total, Error>>>) -> Vec<Result<i64, Error>> {
    callers.into_iter().flat_map(thread::JoinHandle::join).map(|result| result.map(|total| total.0)).collect()
}

#[test]
fn each_caller_gets_its_own_result_and_a_bad_one_fails_alone() {
    explore(2, |queue, memory| {
        let mut results = results(callers(queue, &[1, 1, 1, -100]));
        assert!(matches!(results.pop(), Some(Err(Error::NegativeAmount))));
        let mut totals: Vec<_> = results.into_iter().flatten().collect();
        totals.sort_unstable();
        assert_eq!((totals, memory.total.load(SeqCst)), (vec![1, 2, 3], 3));
    });
}

#[test]
fn shutdown_answers_what_it_accepted_and_refuses_the_rest() {
    explore(1, |queue, memory| {
        let callers = callers(queue, &[1, 1, 1]);
        queue.close();
        block_on(queue.stopped());
        let stored = memory.total.load(SeqCst);
        let (saved, refused): (Vec<_>, Vec<_>) = results(callers).into_iter().partition(Result::is_ok);
        assert_eq!(saved.len() as i64, stored);
        assert!(refused.iter().all(|result| matches!(result, Err(Error::Closed))));
    });
}

#[test]
fn a_cancelled_call_takes_no_one_elses_place() {
    explore(1, |queue, memory| {
        let callers = callers(queue, &[1, 1]);
        let mut cancelled = Box::pin(add(queue.clone(), 100));
        drop(block_on(futures_lite::future::poll_once(&mut cancelled)));
        thread::yield_now();
        drop(cancelled);
        assert!(results(callers).iter().all(Result::is_ok));
        assert!([2, 102].contains(&memory.total.load(SeqCst)));
    });
}

#[test]
fn a_worker_that_is_dropped_leaves_no_caller_waiting() {
    shuttle::Runner::new(RandomScheduler::new_from_seed(5, 500), Default::default()).run(|| {
        let queue = Arc::new(Queue::new(1));
        let (consumer, callers) = (queue.consumer(), callers(&queue, &[1, 1]));
        drop(consumer);
        assert!(
            results(callers)
                .iter()
                .all(|result| matches!(result, Err(Error::Closed | Error::OutcomeUnknown(_))))
        );
    });
}
