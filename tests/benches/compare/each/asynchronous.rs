/// A caller is a task.
fn launch<F: Future<Output = Tally> + Send + 'static>(caller: impl FnOnce() -> F) -> impl FnOnce() -> Tally {
    let task = tokio::spawn(caller());
    || diesel_lock_tests::block_on(task).unwrap()
}

async fn nap(duration: Duration) {
    tokio::time::sleep(duration).await;
}
