//! Which part of a test binary its filters can match, so that the rest is not built and needs no server.

use std::collections::BTreeSet;

use diesel_lock_supervisor::Database;

/// The backends as the names of tests have them, each with the server that it needs.
const BACKENDS: [(&str, Option<Database>); 5] = [
    ("sqlite", None),
    ("postgres", Some(Database::Postgres)),
    ("mysql", Some(Database::Mysql)),
    ("mariadb", Some(Database::Mariadb)),
    ("mysql_on_mariadb", Some(Database::Mariadb)),
];

/// A backend, and its flavor if the name gives one.
struct Module<'a> {
    backend: &'a str,
    flavor: Option<&'a str>,
    database: Option<Database>,
}

impl<'a> Module<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (backend, flavor) = match name.rsplit_once('_') {
            Some((backend, flavor @ ("sync" | "async"))) => (backend, Some(flavor)),
            _ => (name, None),
        };
        let (_, database) = BACKENDS.into_iter().find(|(name, _)| *name == backend)?;
        Some(Self { backend, flavor, database })
    }
}

/// The options for Cargo, and the servers to start.
pub struct Selection {
    pub options: String,
    pub databases: Vec<Database>,
}

impl Selection {
    pub fn all(options: String) -> Self {
        Self { options, databases: Database::ALL.into() }
    }

    /// The tests of adoption have their backend in the middle, so any part of a filter can name one.
    pub fn of_suite(filters: &[&str]) -> Option<Self> {
        Self::of(filters.iter().map(|filter| filter.split("::").find_map(Module::parse)))
    }

    /// A bare backend also matches tests that need every store, so only a whole module narrows the build.
    pub fn of_named(filters: &[&str]) -> Option<Self> {
        let module = |filter| Module::parse(filter).filter(|module| module.flavor.is_some());
        Self::of(filters.iter().map(|filter| filter.split("::").next().and_then(module)))
    }

    /// There is no selection without a filter, or if one of them could match anywhere.
    fn of<'a>(modules: impl Iterator<Item = Option<Module<'a>>>) -> Option<Self> {
        let modules = modules.collect::<Option<Vec<_>>>().filter(|modules| !modules.is_empty())?;
        let features: BTreeSet<_> = modules
            .iter()
            .flat_map(|module| {
                [module.backend, module.flavor.unwrap_or("sync"), module.flavor.unwrap_or("async")]
            })
            .collect();
        let is_needed = |kind: &Database| modules.iter().any(|module| module.database == Some(*kind));
        let features = Vec::from_iter(features).join(",");
        Some(Self {
            options: format!("-p diesel-lock-tests --no-default-features --features {features}"),
            databases: Database::ALL.into_iter().filter(is_needed).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_choose_their_features_and_servers() {
        use Database::*;
        let cases: [(&[&str], &str, &[Database]); 5] = [
            (&["postgres_sync::locks::some_test"], "postgres,sync", &[Postgres]),
            (&["sqlite"], "async,sqlite,sync", &[]),
            (&["mysql_on_mariadb_async::"], "async,mysql_on_mariadb", &[Mariadb]),
            (&["adoption::check::mysql::"], "async,mysql,sync", &[Mysql]),
            (&["mysql_sync", "mariadb_sync"], "mariadb,mysql,sync", &[Mysql, Mariadb]),
        ];
        for (filters, features, databases) in cases {
            let selection = Selection::of_suite(filters).unwrap();
            assert_eq!(selection.options.rsplit(' ').next(), Some(features));
            assert_eq!(selection.databases, databases);
        }
    }

    #[test]
    fn a_filter_that_could_match_anywhere_builds_everything() {
        for filters in [&[][..], &["locks::"], &["sqlite_needs_no"], &["sqlite_sync", "random_calls"]] {
            assert!(Selection::of_suite(filters).is_none(), "{filters:?}");
        }
        assert!(Selection::of_named(&["postgres"]).is_none());
        assert!(Selection::of_named(&["postgres_async::table"]).is_some());
    }
}
