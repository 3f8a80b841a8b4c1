//! ZooKeeper: an ephemeral sequential node per claim, and the lowest number holds the lock.
//!
//! The client's own lock is not used: it cannot try once, and it reports a lost session only after the server may
//! have passed the lock on.

use std::collections::HashMap;
use std::time::Duration;

use zookeeper_client::{Acls, Client, Connector, CreateMode, Error, MultiWriteResult};

use crate::named::store::poll_pause;
use crate::named::{Answer, Claim, Store, StoreError, background};

const ROOT: &str = "/diesel-lock";

/// Keeps each claim as an ephemeral node. Waiters are served in order, and each watches the one before it.
///
/// The lease is the timeout of the session, which the server keeps between 2 and 20 of its ticks.
pub struct ZooKeeper {
    connector: Connector,
    cluster: String,
    acls: Acls<'static>,
    sessions: tokio::sync::Mutex<HashMap<Duration, Client>>,
}

impl ZooKeeper {
    /// Connects to `cluster`, such as `"zk1:2181,zk2:2181/chroot"`. It takes a connector and not a client, because
    /// a client is useless once its session has expired.
    pub fn new(connector: Connector, cluster: impl Into<String>) -> Self {
        Self { connector, cluster: cluster.into(), acls: Acls::anyone_all(), sessions: Default::default() }
    }

    /// The permissions of the nodes. The default, like ZooKeeper's own, is all for anyone.
    #[must_use = "the setting applies to the value that is returned"]
    pub fn acls(self, acls: Acls<'static>) -> Self {
        Self { acls, ..self }
    }

    async fn session(&self, lease: Duration) -> Result<Client, Error> {
        let mut sessions = self.sessions.lock().await;
        if let Some(session) = sessions.get(&lease).filter(|session| !session.state().is_terminated()) {
            return Ok(session.clone());
        }
        // On our own runtime, the session's heartbeat does not depend on the caller's.
        let (connector, cluster) = (self.connector.clone().with_session_timeout(lease), self.cluster.clone());
        let (connected, session) = tokio::sync::oneshot::channel();
        background::spawn(async move { drop(connected.send(connector.connect(&cluster).await)) });
        let session = session.await.map_err(|_| Error::ClientClosed)??;
        sessions.insert(lease, session.clone());
        Ok(session)
    }

    /// Joins the line if need be, and reads it.
    async fn line(&self, node: &mut Node) -> Result<Vec<String>, Error> {
        while node.find().await?.is_none() {
            let is_first = self.start_line(node).await?;
            if is_first {
                return Ok(node.name.iter().cloned().collect());
            }
            let options = CreateMode::EphemeralSequential.with_acls(self.acls);
            node.unsure = true;
            match node.session.create(&node.path(&node.prefix), &[], &options).await {
                Ok((_, number)) => node.created(Some(format!("{}{number}", node.prefix))),
                Err(Error::NoNode) => node.created(None),
                Err(error) => return Err(error),
            }
        }
        node.session.list_children(&node.parent).await
    }

    /// Creates the parent afresh together with our node. That works only if nobody is in line, so one round trip
    /// both joins the line and proves us first. Says whether it worked.
    async fn start_line(&self, node: &mut Node) -> Result<bool, Error> {
        // The server removes a container soon after its last child.
        let mut parent_exists = true;
        loop {
            let mut steps = node.session.new_multi_writer();
            if parent_exists {
                steps.add_delete(&node.parent, None)?;
            }
            steps.add_create(&node.parent, &[], &CreateMode::Container.with_acls(self.acls))?;
            steps.add_create(
                &node.path(&node.prefix),
                &[],
                &CreateMode::EphemeralSequential.with_acls(self.acls),
            )?;
            node.unsure = true;
            match steps.commit().await.map_err(Error::from).map(|mut results| results.pop()) {
                Ok(Some(MultiWriteResult::Create { path, .. })) => {
                    node.created(path.rsplit('/').next().map(Into::into));
                    return Ok(true);
                }
                Ok(_) => return Err(Error::RuntimeInconsistent),
                Err(Error::NotEmpty | Error::NodeExists) => return Ok(false),
                Err(Error::NoNode) if parent_exists => parent_exists = false,
                Err(Error::NoNode) => {
                    match node.session.create(ROOT, &[], &CreateMode::Persistent.with_acls(self.acls)).await {
                        Ok(_) | Err(Error::NodeExists) => {}
                        Err(error) => return Err(error),
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }
}

/// A claim's node in one session.
#[derive(Clone)]
struct Node {
    session: Client,
    parent: String,
    /// It names the session too, so that a doomed node from an earlier one is never taken for ours.
    prefix: String,
    name: Option<String>,
    /// Whether it may have been created without our hearing of it.
    unsure: bool,
}

impl Node {
    fn path(&self, child: &str) -> String {
        format!("{}/{child}", self.parent)
    }

    fn created(&mut self, name: Option<String>) {
        (self.name, self.unsure) = (name, false);
    }

    /// The node's path, if it has been created.
    async fn find(&mut self) -> Result<Option<String>, Error> {
        if self.unsure {
            // After a reconnection, the server may be one that lags.
            self.session.sync(&self.parent).await?;
            let children = absent_as_none(self.session.list_children(&self.parent).await)?;
            self.created(children.into_iter().flatten().find(|child| child.starts_with(&self.prefix)));
        }
        Ok(self.name.as_deref().map(|name| self.path(name)))
    }

    async fn delete(&mut self) -> Result<bool, Error> {
        let delete = async {
            let Some(path) = self.find().await? else { return Err(Error::NoNode) };
            self.session.delete(&path, None).await
        };
        Ok(absent_as_none(delete.await)?.is_some())
    }

    /// How long the session is sure to last after a request. It is less than the timeout, because the leader hears of a
    /// request only when it next pings the server that answered it.
    fn validity(&self) -> Duration {
        self.session.session_timeout() * 2 / 3
    }
}

fn absent_as_none<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::NoNode | Error::SessionExpired | Error::ClientClosed) => Ok(None),
        result => result.map(Some),
    }
}

/// The parent's counter sticks or turns negative when it overflows. It starts afresh once the parent is removed.
fn number(child: &str) -> Option<i32> {
    child.rsplit_once('_')?.1.parse().ok().filter(|number| (0..i32::MAX).contains(number))
}

/// A claim's place in line.
#[derive(Default)]
pub struct Place {
    node: Option<Node>,
    ahead: Option<String>,
}

/// A node has no lease of its own, so one that could not be released is deleted for as long as its session lives.
impl Drop for Place {
    fn drop(&mut self) {
        let Some(mut node) = self.node.take() else { return };
        background::spawn(async move {
            while node.delete().await.is_err() && !node.session.state().is_terminated() {
                background::sleep(Duration::from_millis(500)).await;
            }
        });
    }
}

impl Store for ZooKeeper {
    type State = Place;

    async fn acquire(&self, claim: &Claim, place: &mut Place) -> Result<Answer, StoreError> {
        let node = match place.node.take().filter(|node| !node.session.state().is_terminated()) {
            Some(node) => node,
            None => {
                let session = self.session(claim.lease()).await?;
                let prefix = format!("{}-{:x}_", claim.id(), session.session_id().0);
                Node { session, parent: format!("{ROOT}/{}", claim.key()), prefix, name: None, unsure: false }
            }
        };
        let node = place.node.insert(node);
        let line = absent_as_none(self.line(node).await)?.unwrap_or_default();
        node.name = node.name.take().filter(|name| line.contains(name));
        let name = node
            .name
            .as_deref()
            .ok_or("ZooKeeper has no node for the claim: the session or the chroot is gone")?;
        let ours = number(name).ok_or("ZooKeeper's counter for this name has overflowed")?;
        let earlier =
            line.iter().filter_map(|child| Some((number(child).filter(|&other| other < ours)?, child)));
        place.ahead = earlier.max().map(|(_, child)| node.path(child));
        Ok(if place.ahead.is_none() { Answer::Granted(node.validity()) } else { Answer::Queued })
    }

    async fn renew(&self, _: &Claim, place: &mut Place) -> Result<Option<Duration>, StoreError> {
        let Some(node) = &mut place.node else { return Ok(None) };
        let Some(path) = node.find().await? else { return Ok(None) };
        // A server that is cut off from the leader still answers reads, but not `sync`.
        let (synced, stat) = (node.session.sync(&path), node.session.check_stat(&path));
        Ok(absent_as_none(synced.await.and(stat.await))?.flatten().map(|_| node.validity()))
    }

    async fn release(&self, _: &Claim, place: &mut Place) -> Result<bool, StoreError> {
        let Some(node) = &mut place.node else { return Ok(false) };
        let held = node.delete().await?;
        place.node = None;
        Ok(held)
    }

    async fn wait(&self, _: &Claim, place: &mut Place) {
        let (Some(node), Some(ahead)) = (&place.node, &place.ahead) else { return };
        // Unlike `exists`, this leaves no watch behind if the node has already gone.
        match node.session.get_and_watch_data(ahead).await {
            Ok((_, _, watch)) => drop(watch.changed().await),
            Err(Error::NoNode) => {}
            Err(_) => background::sleep(poll_pause()).await,
        }
    }
}
