//! A database together with the other programs that write to it.

use std::io::Write;
use std::process::{Command, Stdio};

use diesel::sql_types::Text;
use diesel_async::{AsyncConnection, RunQueryDsl, SimpleAsyncConnection};
use diesel_lock::Model;
use diesel_lock::migration::{Migration, Scripts};
use diesel_lock::schema::{Report, SchemaDsl};
use diesel_lock_tests::{Database, Kind};

/// Evaluates `$body` with a new connection.
macro_rules! connected {
    ($site:expr, |$conn:ident| $body:expr) => {
        match $site.kind {
            #[cfg(feature = "sqlite")]
            Kind::Sqlite => connected!(
                @as diesel_async::sync_connection_wrapper::SyncConnectionWrapper<diesel::SqliteConnection>,
                $site, $conn, $body
            ),
            #[cfg(feature = "postgres")]
            Kind::Postgres => connected!(@as diesel_async::AsyncPgConnection, $site, $conn, $body),
            #[cfg(feature = "mysql")]
            Kind::Mysql => connected!(@as diesel_async::AsyncMysqlConnection, $site, $conn, $body),
            #[cfg(any(feature = "mariadb", feature = "mysql_on_mariadb"))]
            Kind::Mariadb => connected!(@as diesel_async::AsyncMariadbConnection, $site, $conn, $body),
            #[allow(unreachable_patterns)]
            _ => unreachable!("its feature is off"),
        }
    };
    (@as $type:ty, $site:expr, $conn:ident, $body:expr) => {
        diesel_lock_tests::block_on(async {
            let $conn = &mut <$type>::establish(&$site.db.url).await.unwrap();
            $body
        })
    };
}
pub(super) use connected;

pub struct Site {
    pub kind: Kind,
    pub db: Database,
}

impl Site {
    pub fn new(kind: Kind, sql: &str) -> Self {
        Self { kind, db: Database::new(kind, sql) }
    }

    pub fn scripts(&self, migration: &Migration) -> Scripts {
        migration.scripts(self.kind.database()).unwrap()
    }

    pub fn migrate(&self, migration: &Migration) -> Scripts {
        let scripts = self.scripts(migration);
        self.db.run(&scripts.up);
        scripts
    }

    pub fn try_run(&self, sql: &str) -> diesel::QueryResult<()> {
        connected!(self, |conn| conn.batch_execute(sql).await)
    }

    /// Runs statements in the database's own command-line client. A plain `cargo test` needs no such program,
    /// and uses another connection.
    pub fn outside(&self, sql: &str) {
        if self.kind == Kind::Sqlite && !cfg!(feature = "servers") {
            return self.db.run(sql);
        }
        let mut client = self.client();
        let client = client.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = client.spawn().unwrap_or_else(|error| panic!("cannot run {client:?}: {error}"));
        writeln!(child.stdin.take().unwrap(), "{sql};").unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{sql}\n{}", String::from_utf8_lossy(&output.stderr));
    }

    fn client(&self) -> Command {
        let mysql = std::env::var("MYSQL_CLIENT").unwrap_or("mysql".into());
        let mut command = Command::new(self.kind.pick(
            "sqlite3",
            "psql",
            if self.kind == Kind::Mysql { &mysql } else { "mariadb" },
        ));
        match self.kind {
            Kind::Sqlite => command.args(["-bail", "-cmd", ".timeout 20000", &self.db.url]),
            Kind::Postgres => command.args(["-X", "-v", "ON_ERROR_STOP=1", &self.db.url]),
            Kind::Mysql | Kind::Mariadb => {
                let url = url::Url::parse(&self.db.url).unwrap();
                command.args(["--no-defaults", "--protocol=tcp", "--default-character-set=utf8mb4"]);
                command.args(["-h", url.host_str().unwrap(), "-P", &url.port().unwrap_or(3306).to_string()]);
                command
                    .args(["-u", url.username(), &url.path()[1..]])
                    .envs(url.password().map(|it| ("MYSQL_PWD", it)))
            }
        };
        command
    }

    /// The value of a query with one row and one column.
    pub fn text(&self, query: &str) -> String {
        let cast = format!("CAST(({query}) AS {})", self.kind.pick("TEXT", "TEXT", "CHAR"));
        connected!(self, |conn| diesel::select(diesel::dsl::sql::<Text>(&cast))
            .get_result(conn)
            .await
            .unwrap())
    }

    pub fn number(&self, query: &str) -> i64 {
        self.text(query).parse().unwrap()
    }

    pub fn version(&self, id: i64) -> i64 {
        self.number(&format!("SELECT version FROM book WHERE id = {id}"))
    }

    /// The name of the schema that holds the test's tables.
    pub fn schema(&self) -> String {
        self.text(self.kind.pick("SELECT 'main'", "SELECT current_schema()", "SELECT DATABASE()"))
    }

    pub fn quote(&self, name: &str) -> String {
        let mark = self.kind.pick("\"", "\"", "`");
        format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
    }

    pub fn check<M>(&self) -> Report
    where
        M: Model<diesel::sqlite::Sqlite> + Model<diesel::pg::Pg> + Send + Sync,
        M: Model<diesel::mysql::Mysql> + Model<diesel::mariadb::Mariadb>,
    {
        connected!(self, |conn| M::check_schema_async(conn).await.unwrap())
    }

    /// Runs the fixes of a report as someone would who pastes them into a client.
    pub fn mend(&self, report: &Report) {
        report
            .findings
            .iter()
            .flat_map(|finding| &finding.fix)
            .for_each(|fix| self.outside(fix.trim_end_matches([';', '\n'])));
    }
}
