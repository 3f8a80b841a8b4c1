//! The stores of named locks.

use anyhow::Result;

use crate::install::require;
use crate::server::{Recipe, Server, Step, free_port};

impl Server {
    /// Starts Redis with further options.
    pub fn redis(options: &str) -> Result<Self> {
        let program = require("redis-server", "Debian's redis-server")?;
        let serve = Step::new(program, &format!("--bind 127.0.0.1 --port $PORT {options} --save")).arg("");
        Recipe { serve, ..Recipe::default() }.start()
    }

    /// Starts Memcached.
    pub fn memcached() -> Result<Self> {
        let serve = Step::new(require("memcached", "Debian's memcached")?, "-l 127.0.0.1 -p $PORT -U 0 -t 1");
        Recipe { serve, ..Recipe::default() }.start()
    }

    /// Starts ZooKeeper.
    pub fn zookeeper() -> Result<Self> {
        let settings = "dataDir=./data\nclientPortAddress=127.0.0.1\nclientPort=$PORT\ntickTime=200\n\
            maxSessionTimeout=120000\nadmin.enableServer=false\n4lw.commands.whitelist=wchp\n";
        let options = format!(
            "-XX:+UseSerialGC -XX:-UsePerfData -Xmx512m -cp {} org.apache.zookeeper.server.ZooKeeperServerMain ./zoo.cfg",
            require("/usr/share/java/zookeeper.jar", "Debian's zookeeper")?.display()
        );
        let serve = Step::new(require("java", "Debian's zookeeper")?, &options);
        Recipe { files: vec![("zoo.cfg", settings.into())], serve, ..Recipe::default() }.start()
    }

    /// Starts three members of etcd, which may not have a leader yet.
    pub fn etcd_cluster() -> Result<Vec<Self>> {
        let (program, peers) = (require("etcd", "Debian's etcd-server")?, [(); 3].map(|()| free_port()));
        let cluster = peers.map(|peer| format!("m{peer}=http://127.0.0.1:{peer}")).join(",");
        let start = |peer| {
            let (peers, clients) = (format!("http://127.0.0.1:{peer}"), "http://127.0.0.1:$PORT");
            let options = format!(
                "--name m{peer} --data-dir data --initial-cluster {cluster} --listen-peer-urls {peers} \
                 --initial-advertise-peer-urls {peers} --listen-client-urls {clients} --advertise-client-urls {clients}"
            );
            Recipe { serve: Step::new(&program, &options), ..Recipe::default() }.start()
        };
        peers.into_iter().map(start).collect()
    }
}
