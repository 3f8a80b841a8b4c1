//! The page, in headless Chromium. With `SCREENSHOT` set, the conflict is saved to that file.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use axum::response::{IntoResponse, Response};
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;

use super::*;

struct Driver(Child);

impl Drop for Driver {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

async fn browser() -> (Driver, Client) {
    let driver = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn();
    let mut driver = Driver(driver.expect("chromedriver is on the PATH"));
    let mut lines = BufReader::new(driver.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let port = lines.find_map(|line| {
        line.split_once("successfully on port ")?.1.trim_end_matches('.').parse::<u16>().ok()
    });
    let mut arguments =
        vec!["--headless", "--window-size=760,920", "--disable-gpu", "--disable-background-networking"];
    // Chromium has no sandbox for root.
    if Command::new("id").arg("-u").output().is_ok_and(|output| output.stdout == b"0\n") {
        arguments.push("--no-sandbox");
    }
    let capabilities = [("goog:chromeOptions".into(), json!({ "args": arguments }))].into_iter().collect();
    let address = format!("http://127.0.0.1:{}", port.expect("chromedriver names its port"));
    (
        driver,
        ClientBuilder::new(HttpConnector::new()).capabilities(capabilities).connect(&address).await.unwrap(),
    )
}

/// What becomes of the replies, after their requests have been carried out.
#[derive(Clone, Copy)]
enum Replies {
    Delivered,
    /// The connection to the browser is closed.
    Dropped,
    /// The server reports that it has lost the database's.
    InDoubt,
}

/// A browser, and a catalogue of its own.
struct Page {
    browser: Client,
    address: String,
    app: Router,
    db: Database,
    replies: Arc<Mutex<Replies>>,
}

async fn with_page<F: Future<Output = ()> + Send + 'static>(test: impl FnOnce(Page) -> F) {
    let db = Database::new(Kind::Sqlite, "SELECT 1");
    let app = crate::app(&db.url).await.unwrap();
    let replies = Arc::new(Mutex::new(Replies::Delivered));
    let fate = replies.clone();
    let served = app.clone().layer(axum::middleware::map_response(move |response: Response| {
        let fate = *fate.lock().unwrap();
        std::future::ready(match fate {
            Replies::Delivered => response,
            // This ends the connection's task, without the message of a panic.
            Replies::Dropped => std::panic::resume_unwind(Box::new(())),
            Replies::InDoubt => {
                let error =
                    diesel_lock::Error::OutcomeUnknown(diesel::result::Error::BrokenTransactionManager);
                crate::api::Failure::from(anyhow::Error::from(error)).into_response()
            }
        })
    }));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, served).into_future());
    let (_driver, browser) = browser().await;
    // As a task of its own, so that the browser is closed after a failure too.
    let outcome = tokio::spawn(test(Page { browser: browser.clone(), address, app, db, replies })).await;
    browser.close().await.unwrap();
    outcome.unwrap();
}

impl Page {
    async fn open(&self, query: &str) {
        self.browser.goto(&format!("{}/{query}", self.address)).await.unwrap();
        self.find("fieldset:enabled, #status:not(:empty)").await;
    }

    /// Opens the first product with a stock of 12, which someone else then makes 11.
    async fn open_stale(&self) {
        self.db.run("UPDATE product SET stock = 12");
        self.open("").await;
        self.db.run("UPDATE product SET stock = 11");
    }

    async fn stored(&self, field: &str) -> Value {
        get(&self.app).await.2[field].take()
    }

    async fn status(&self) -> String {
        self.property("#status", "textContent").await
    }

    /// The side that is checked for a field, or "" for none.
    async fn side(&self, field: &str) -> String {
        let checked = self.browser.find_all(Locator::Css(&format!("#row-{field} :checked"))).await.unwrap();
        match checked.first() {
            Some(radio) => radio.prop("value").await.unwrap().unwrap(),
            None => String::new(),
        }
    }

    async fn find(&self, selector: &str) -> fantoccini::elements::Element {
        self.browser.wait().for_element(Locator::Css(selector)).await.expect(selector)
    }

    async fn enter(&self, selector: &str, text: &str) {
        let input = self.find(&format!("{selector}:enabled")).await;
        input.clear().await.unwrap();
        input.send_keys(text).await.unwrap();
    }

    async fn click(&self, selector: &str) {
        self.find(selector).await.click().await.unwrap();
    }

    async fn property(&self, selector: &str, name: &str) -> String {
        self.find(selector).await.prop(name).await.unwrap().unwrap()
    }

    /// Gives the status line after the answer.
    async fn save(&self) -> String {
        self.click("button").await;
        self.find("fieldset button:enabled").await;
        self.status().await
    }

    async fn description_row(&self) -> [String; 2] {
        let cell = async |place| {
            self.property(&format!("#row-description td:nth-of-type({place})"), "textContent").await
        };
        [cell(1).await, cell(2).await]
    }
}

async fn edit_in_two_tabs(page: Page) {
    let app = &page.app;
    let (theirs, yours) =
        ("Cast iron, with a <b>steel</b> strainer.", "Cast iron, enamelled inside.\nHolds one litre.");
    let tabs = [page.browser.window().await.unwrap(), page.browser.new_window(true).await.unwrap().handle];
    let switch = async |tab: usize| page.browser.switch_to_window(tabs[tab].clone()).await.unwrap();
    for tab in [1, 0] {
        switch(tab).await;
        page.open("").await;
        page.enter("#description", [theirs, yours][tab]).await;
    }
    page.enter("#stock", "11").await;
    assert_eq!(page.save().await, "Saved.");

    // The second tab is stale. It shows both versions, markup as text, and keeps what was typed.
    switch(1).await;
    page.enter("#name", "Teapot, large").await;
    assert_eq!(page.save().await, "Not saved yet.");
    assert_eq!(page.description_row().await, [yours, theirs]);
    assert_eq!(page.property("#description", "value").await, yours);
    if let Ok(path) = std::env::var("SCREENSHOT") {
        std::fs::write(path, page.browser.screenshot().await.unwrap()).unwrap();
    }

    // Nothing is saved until the collision is decided.
    page.save().await;
    assert_eq!(get(app).await.2["name"], "Teapot");
    let both = "Cast iron, enamelled, with a strainer.";
    page.enter("#description", both).await;
    page.click("#row-description [value=yours]").await;

    // The first tab saves once more before the merge, which is then stale too.
    switch(0).await;
    page.enter("#stock", "10").await;
    assert_eq!(page.save().await, "Saved.");
    switch(1).await;
    assert_eq!(page.save().await, "Not saved yet.");
    assert_eq!(page.description_row().await, [both, theirs]);
    assert_eq!(page.side("description").await, "yours");
    assert_eq!(page.save().await, "Saved.");
    assert_eq!(get(app).await.2, json!({"id": 1, "name": "Teapot, large", "description": both, "stock": 10}));
    assert_eq!(page.property("#stock", "value").await, "10");

    // Even a deleted product takes no text with it.
    page.enter("#description", "Last words").await;
    assert_eq!(page.status().await, "");
    send(app, "DELETE /products/1", Some("*"), Value::Null).await;
    assert!(page.save().await.contains("deleted"));
    assert_eq!(page.property("#description", "value").await, "Last words");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium"]
async fn a_stale_save_shows_both_versions_and_merges_them() {
    with_page(edit_in_two_tabs).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium"]
async fn a_check_out_outlives_a_reload_and_a_take_over_keeps_the_typed_text() {
    with_page(async |page| {
        page.open("").await;
        page.enter("#owner", "<b>first</b>").await;
        page.click("#take").await;
        page.find("#release:not([hidden])").await;
        page.open("").await;
        assert!(page.property("#holder", "textContent").await.contains("by <b>first</b> until"));
        page.enter("#stock", "5").await;
        assert_eq!(page.save().await, "Saved.");

        send(&page.app, "POST /products/1/lock", None, json!({"owner": "second", "take_over": true})).await;
        page.enter("#stock", "6").await;
        assert!(page.save().await.contains("taken it over"));
        page.enter("#owner", "first").await;
        page.click("#take-over").await;
        page.find("#release:not([hidden])").await;
        assert_eq!((page.save().await, page.stored("stock").await), ("Saved.".into(), json!(6)));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium"]
async fn choices_outlast_typing_but_not_a_newer_value() {
    with_page(async |page| {
        let collide = async || {
            page.open_stale().await;
            page.enter("#stock", "13").await;
            assert_eq!(page.save().await, "Not saved yet.");
        };

        // The first value, typed again, is the user's value like any other.
        collide().await;
        page.click("#row-stock [value=yours]").await;
        page.enter("#stock", "12").await;
        assert_eq!(page.save().await, "Saved.");
        assert_eq!(page.stored("stock").await, 12);

        collide().await;
        page.enter("#stock", "12").await;
        assert_eq!(page.side("stock").await, "");
        page.click("#row-stock [value=theirs]").await;
        page.enter("#stock", "14").await;
        assert!(page.status().await.contains("Choose \"Yours\""));
        page.db.run("UPDATE product SET name = 'Pot'");
        assert_eq!(page.save().await, "Not saved yet.");
        assert_eq!(page.save().await, "Saved.");
        assert_eq!([page.stored("name").await, page.stored("stock").await], [json!("Pot"), json!(11)]);

        // A third write to the field is shown and must be chosen against, even if it restores the first value.
        collide().await;
        for third in [10, 12] {
            page.click("#row-stock [value=yours]").await;
            page.db.run(&format!("UPDATE product SET stock = {third}"));
            assert_eq!(page.save().await, "Not saved yet.");
            assert_eq!(page.property("#row-stock td:last-child", "textContent").await, third.to_string());
            assert_eq!(page.side("stock").await, "");
            page.save().await;
            assert_eq!(page.stored("stock").await, third);
        }
        page.click("#row-stock [value=yours]").await;
        assert_eq!(page.save().await, "Saved.");
        assert_eq!(page.stored("stock").await, 13);

        // Typing or choosing makes a field the user's, even if the form has its first value.
        for by_typing in [true, false] {
            page.open_stale().await;
            assert_eq!(page.save().await, "Not saved yet.");
            if by_typing {
                page.enter("#stock", "12").await;
            } else {
                page.click("#row-stock [value=yours]").await;
                page.db.run("UPDATE product SET stock = 10");
                assert_eq!(page.save().await, "Not saved yet.");
            }
            assert_eq!(page.side("stock").await, "");
            page.click("#row-stock [value=yours]").await;
            assert_eq!(page.save().await, "Saved.");
            assert_eq!(page.stored("stock").await, 12);
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium"]
async fn failures_are_told_in_plain_words() {
    with_page(async |page| {
        for (query, words) in [
            ("?id=abc", "not a product's id"),
            ("?id=", "not a product's id"),
            ("?id=..", "not a product's id"),
            ("?id=99999999999999999999999", "not a product's id"),
            ("?id=99", "no such product"),
        ] {
            page.open(query).await;
            assert!(page.status().await.contains(words), "{query}: {}", page.status().await);
            assert_eq!(page.property("fieldset", "disabled").await, "true");
        }

        page.open("").await;
        page.enter("#stock", "12").await;
        page.enter("#name", "Pot").await;
        let lock = session(Kind::Sqlite, &page.db, "BEGIN IMMEDIATE").await.unwrap();
        assert!(page.save().await.contains("locked the database"));
        drop(lock);
        assert_eq!(page.save().await, "Saved.");
        assert_eq!(page.stored("name").await, "Pot");

        // The save is stored unbeknown to the page, and the user then takes it back.
        for fate in [Replies::Dropped, Replies::InDoubt] {
            page.enter("#stock", "13").await;
            *page.replies.lock().unwrap() = fate;
            assert!(page.save().await.contains("may or may not be stored"));
            *page.replies.lock().unwrap() = Replies::Delivered;
            assert_eq!(page.stored("stock").await, 13);
            page.enter("#stock", "12").await;
            page.save().await;
            assert!(page.property("h2", "textContent").await.contains("your own save"));
            assert_eq!(page.side("stock").await, "");
            page.click("#row-stock [value=yours]").await;
            assert_eq!(page.save().await, "Saved.");
            assert_eq!(page.stored("stock").await, 12);
        }

        // This is all that the page sees when the browser has repeated a request by itself.
        page.open_stale().await;
        page.enter("#stock", "11").await;
        assert_eq!(page.save().await, "Compare the two, and save again.");
        page.click("#row-stock [value=theirs]").await;
        assert_eq!(page.save().await, "Saved.");

        page.db.run("DELETE FROM product");
        page.open("").await;
        assert_eq!(page.status().await, "The catalogue is empty.");
    })
    .await;
}
