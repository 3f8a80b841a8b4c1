/// A caller is a thread.
fn launch(caller: impl FnOnce() -> Tally + Send + 'static) -> impl FnOnce() -> Tally {
    let thread = spawn(caller);
    || thread.join().unwrap()
}

fn nap(duration: Duration) {
    std::thread::sleep(duration);
}
