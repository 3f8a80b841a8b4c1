//! The results: on the terminal, in `target/bench.json`, and as the charts and the table of the manual.

use std::fmt::Write;
use std::time::Duration;

use serde_json::{Value, json};

use crate::plan::{Side, Workload};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const BACKENDS: [(&str, &str); 4] =
    [("postgres", "PostgreSQL"), ("mysql", "MySQL"), ("mariadb", "MariaDB"), ("sqlite", "SQLite")];

/// How long one side runs at a time with one caller. `BENCH_MS` sets it.
pub fn slice_length() -> Duration {
    Duration::from_millis(
        std::env::var("BENCH_MS").map_or(50, |millis| millis.parse().expect("BENCH_MS is a number")),
    )
}

#[derive(Default)]
pub struct Tally {
    pub calls: i64,
    /// Those that ended within `time`.
    pub timed_calls: i64,
    pub time: Duration,
    /// Rows that were prepared for deletion and are still there.
    pub left: i64,
    pub latencies: Vec<Duration>,
}

impl Tally {
    pub fn per_second(&self) -> f64 {
        self.timed_calls as f64 / self.time.as_secs_f64()
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |mut sum, tally| {
            sum.calls += tally.calls;
            sum.timed_calls += tally.timed_calls;
            sum.left += tally.left;
            sum.latencies.extend(tally.latencies);
            sum
        })
    }
}

pub struct Measured {
    pub side: Side,
    pub pool: usize,
    pub slices: Vec<Tally>,
}

impl Measured {
    /// That of the median slice.
    fn per_second(&self) -> f64 {
        let mut rates: Vec<_> = self.slices.iter().map(Tally::per_second).collect();
        rates.sort_by(f64::total_cmp);
        rates[rates.len() / 2]
    }

    fn p99_ms(&self) -> f64 {
        let mut latencies: Vec<_> = self.slices.iter().flat_map(|slice| &slice.latencies).collect();
        latencies.sort_unstable();
        latencies[(latencies.len() - 1) * 99 / 100].as_secs_f64() * 1e3
    }
}

/// The latest result of each workload, backend and mode, so that a filtered run replaces only its own.
pub struct Results(Vec<Value>);

impl Results {
    pub fn load() -> Self {
        let text = std::fs::read_to_string(format!("{ROOT}/target/bench.json")).unwrap_or_default();
        Self(serde_json::from_str(&text).unwrap_or_default())
    }

    pub fn add(&mut self, workload: &Workload, backend: &str, mode: &str, sides: &[Measured]) {
        let rate = |side: &Measured| side.per_second() * workload.op.rows() as f64;
        let best = |among: fn(Side) -> bool| {
            sides.iter().filter(|it| among(it.side)).max_by(|a, b| rate(a).total_cmp(&rate(b)))
        };
        let (ours, rival) = (&sides[0], best(Side::is_rival));
        let ratio = |other: Option<&Measured>| other.map(|other| rate(ours) / rate(other));
        let fixed = ratio(best(|side| matches!(side, Side::OursFixed(_))));
        let all = sides.iter().map(|it| json!({"side": format!("{:?}", it.side), "pool": it.pool, "per_s": rate(it), "p99_ms": it.p99_ms()}));
        let result = json!({
            "workload": workload.name, "backend": backend, "mode": mode, "callers": workload.callers,
            "ours_per_s": rate(ours), "ours_p99_ms": ours.p99_ms(),
            "best_rival": rival.map(|rival| format!("{:?}", rival.side)),
            "best_rival_per_s": rival.map(rate), "best_rival_p99_ms": rival.map(Measured::p99_ms),
            "ratio": ratio(rival), "ratio_to_our_better_fixed_strategy": fixed,
            "ratio_without_sqlite_returning": ratio(best(|side| side.is_rival() && side != Side::PlainReturning)),
            "sides": all.collect::<Vec<_>>(),
        });
        let details: Vec<_> =
            sides.iter().map(|it| format!("{:?}/{} {:.0}", it.side, it.pool, rate(it))).collect();
        let label = format!("{}/{backend}/{mode}", workload.name);
        println!("{label:<54} {:>6}  {}", times(&result["ratio"]), details.join(", "));

        self.0.retain(|old| ["workload", "backend", "mode"].iter().any(|&key| old[key] != result[key]));
        self.0.push(result);
        std::fs::create_dir_all(format!("{ROOT}/target")).unwrap();
        std::fs::write(format!("{ROOT}/target/bench.json"), serde_json::to_string_pretty(&self.0).unwrap())
            .unwrap();
    }

    fn get(&self, workload: &str, backend: &str, mode: &str, key: &str) -> &Value {
        let found = self
            .0
            .iter()
            .find(|it| it["workload"] == workload && it["backend"] == backend && it["mode"] == mode);
        found.map_or(&Value::Null, |result| &result[key])
    }

    /// Rewrites the charts and the tables of the manual.
    pub fn publish(&self) {
        let charts = [
            ("sale_hot", "Purchases per second: 64 callers, one row"),
            ("sale_spread", "Purchases per second: 64 callers, 20,000 rows"),
        ];
        for (workload, title) in charts {
            std::fs::write(format!("{ROOT}/docs/images/{workload}.svg"), self.chart(workload, title))
                .unwrap();
        }
        let names: Vec<_> = crate::plan::workloads().into_iter().map(|workload| workload.name).collect();
        let tables = [
            ("Ratio to the best hand-written Diesel", "ratio", ""),
            (
                "The default `modify` to the better of our fixed strategies",
                "ratio_to_our_better_fixed_strategy",
                "modify_",
            ),
            ("Our rows per second in batches", "ours_per_s", "batch_1"),
            ("Our p99 in milliseconds", "ours_p99_ms", "sale_hot"),
            ("The best rival's p99 in milliseconds", "best_rival_p99_ms", "sale_hot"),
        ];
        let mut text = String::from(
            "# Benchmark results\n\n`tests/run bench` writes this page; [Performance](performance.md) gives the method.\n",
        );
        for (title, key, prefix) in tables {
            write!(text, "\n## {title}\n\nEach cell is blocking / async.\n\n| Workload |").unwrap();
            BACKENDS.iter().for_each(|(_, name)| write!(text, " {name} |").unwrap());
            let rereading = key == "ratio";
            text += if rereading {
                " SQLite, rival reads back |\n|---|---|---|---|---|---|\n"
            } else {
                "\n|---|---|---|---|---|\n"
            };
            for name in names
                .iter()
                .filter(|name| name.starts_with(prefix) && !self.get(name, "postgres", "sync", key).is_null())
            {
                let extra = rereading.then_some(("sqlite", "ratio_without_sqlite_returning"));
                write!(text, "| `{name}` |").unwrap();
                for (backend, key) in BACKENDS.iter().map(|(backend, _)| (*backend, key)).chain(extra) {
                    write!(
                        text,
                        " {} |",
                        ["sync", "async"].map(|mode| figure(self.get(name, backend, mode, key))).join(" / ")
                    )
                    .unwrap();
                }
                text += "\n";
            }
        }
        text += &self.beside_toasty();
        std::fs::write(format!("{ROOT}/docs/benchmark-results.md"), text).unwrap();
    }

    /// Nothing, unless `tests/run bench toasty` has run.
    fn beside_toasty(&self) -> String {
        let Ok(json) = std::fs::read_to_string(format!("{ROOT}/target/toasty.json")) else {
            return String::new();
        };
        let theirs = Self(serde_json::from_str(&json).unwrap());
        let mut text = String::from(
            "\n## Ratio to Toasty's `#[version]`, async\n\n| Workload | PostgreSQL | MySQL | MariaDB |\n|---|---|---|---|\n",
        );
        for result in theirs.0.iter().filter(|result| result["backend"] == "postgres") {
            let workload = result["workload"].as_str().unwrap();
            let ratios = BACKENDS[..3].iter().map(|(backend, _)| {
                let ours = self.get(workload, backend, "async", "ours_per_s").as_f64();
                let theirs = theirs.get(workload, backend, "async", "per_s").as_f64();
                figure(&json!(ours.zip(theirs).map(|(ours, theirs)| ours / theirs)))
            });
            writeln!(text, "| `{workload}` | {} |", ratios.collect::<Vec<_>>().join(" | ")).unwrap();
        }
        text
    }

    fn chart(&self, workload: &str, title: &str) -> String {
        let rows: Vec<_> = BACKENDS
            .iter()
            .flat_map(|backend| [(backend, "sync", "blocking"), (backend, "async", "async")])
            .collect();
        let rate = |backend, mode, key| self.get(workload, backend, mode, key).as_f64().unwrap_or(0.0);
        let most =
            rows.iter().map(|((backend, _), mode, _)| rate(backend, mode, "ours_per_s")).fold(1.0, f64::max);
        let mut svg = format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="330" font-family="sans-serif" font-size="12" fill="#222">
<rect width="720" height="330" fill="#fff"/><text x="12" y="22" font-size="15" font-weight="bold">{title}</text>
<rect x="12" y="34" width="10" height="10" fill="#1769aa"/><text x="27" y="43">diesel-lock</text>
<rect x="110" y="34" width="10" height="10" fill="#aaa"/><text x="125" y="43">the best hand-written Diesel</text>
"##
        );
        for (index, ((backend, name), mode, flavor)) in rows.into_iter().enumerate() {
            let top = 58 + index * 33;
            writeln!(svg, r#"<text x="150" y="{}" text-anchor="end">{name}, {flavor}</text>"#, top + 17)
                .unwrap();
            let ratio = format!(" ({})", times(self.get(workload, backend, mode, "ratio")));
            for (key, top, color, note) in
                [("ours_per_s", top, "#1769aa", &*ratio), ("best_rival_per_s", top + 13, "#aaa", "")]
            {
                let (rate, width) = (rate(backend, mode, key), rate(backend, mode, key) / most * 440.0);
                write!(svg, r#"<rect x="158" y="{top}" width="{width:.1}" height="12" fill="{color}"/>"#)
                    .unwrap();
                writeln!(svg, r#"<text x="{:.1}" y="{}">{rate:.0}{note}</text>"#, 163.0 + width, top + 10)
                    .unwrap();
            }
        }
        svg + "</svg>\n"
    }
}

fn figure(value: &Value) -> String {
    match value.as_f64() {
        None => "-".into(),
        Some(value @ 100.0..) => format!("{value:.0}"),
        Some(value @ 3.0..) => format!("{value:.1}"),
        Some(value) => format!("{value:.2}"),
    }
}

fn times(ratio: &Value) -> String {
    figure(ratio) + "x"
}
