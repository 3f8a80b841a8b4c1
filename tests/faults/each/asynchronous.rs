// What a client does differently on deadpool.

impl Session {
    fn pool(self, url: &str, size: usize) -> Pool {
        use diesel_async::pooled_connection::{AsyncDieselConnectionManager, ManagerConfig};
        let mut config = ManagerConfig::default();
        config.custom_setup = Box::new(move |url| {
            Box::pin(async move {
                let mut conn = Conn::establish(url).await?;
                self.apply(&mut conn).await.map_err(diesel::ConnectionError::CouldntSetupConfiguration)?;
                Ok(conn)
            })
        });
        Pool::builder(AsyncDieselConnectionManager::new_with_config(connection_url(url), config))
            .max_size(size)
            .build()
            .unwrap()
    }
}

impl Client {
    async fn checkout(&self) -> Result<impl std::ops::DerefMut<Target = Conn> + use<>, Error> {
        let conn = tokio::time::timeout(POOL_TIMEOUT, self.pool.get())
            .await
            .map_err(|error| Error::Pool(error.into()))?;
        if conn.is_err() {
            // The server is away, and spinning would slow its return.
            nap(POOL_TIMEOUT).await;
        }
        conn.map(diesel_lock::Checkout::from).map_err(|error| Error::Pool(error.into()))
    }
}

/// Drops the call's future if it takes longer than `limit`.
async fn within<T>(limit: Option<Duration>, call: impl AsyncFnOnce() -> T) -> Option<T> {
    tokio::time::timeout(limit.unwrap_or(Duration::MAX), call()).await.ok()
}

async fn nap(duration: Duration) {
    tokio::time::sleep(duration).await;
}
