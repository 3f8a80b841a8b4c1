// What a client does differently on r2d2.

impl diesel::r2d2::CustomizeConnection<Conn, diesel::r2d2::Error> for Session {
    fn on_acquire(&self, conn: &mut Conn) -> Result<(), diesel::r2d2::Error> {
        self.apply(conn).map_err(diesel::r2d2::Error::QueryError)
    }
}

impl Session {
    fn pool(self, url: &str, size: usize) -> Pool {
        let builder = Pool::builder().max_size(size as u32).connection_timeout(POOL_TIMEOUT);
        builder
            .connection_customizer(Box::new(self))
            .build_unchecked(diesel::r2d2::ConnectionManager::new(connection_url(url)))
    }
}

impl Client {
    fn checkout(&self) -> Result<impl std::ops::DerefMut<Target = Conn> + use<>, Error> {
        self.pool.get().map_err(|error| Error::Pool(error.into()))
    }
}

/// A thread cannot be cancelled.
fn within<T>(_: Option<Duration>, call: impl FnOnce() -> T) -> Option<T> {
    Some(call())
}

fn nap(duration: Duration) {
    std::thread::sleep(duration);
}
