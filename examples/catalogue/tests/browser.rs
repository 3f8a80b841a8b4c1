//! The page, in two tabs of headless Chromium. With `SCREENSHOT` set, the conflict is saved to that file.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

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
        vec!["--headless", "--window-size=760,860", "--disable-gpu", "--disable-background-networking"];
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

struct Page(Client);

impl Page {
    async fn find(&self, selector: &str) -> fantoccini::elements::Element {
        self.0.wait().for_element(Locator::Css(selector)).await.expect(selector)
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
        self.find("button:enabled").await;
        self.property("#status", "textContent").await
    }

    async fn description_row(&self) -> [String; 2] {
        let cell = async |place| {
            self.property(&format!("#row-description td:nth-of-type({place})"), "textContent").await
        };
        [cell(1).await, cell(2).await]
    }
}

async fn edit_in_two_tabs(page: Page, app: Router, address: String) {
    let (theirs, yours) =
        ("Cast iron, with a <b>steel</b> strainer.", "Cast iron, enamelled inside.\nHolds one litre.");
    let tabs = [page.0.window().await.unwrap(), page.0.new_window(true).await.unwrap().handle];
    let switch = async |tab: usize| page.0.switch_to_window(tabs[tab].clone()).await.unwrap();
    for tab in [1, 0] {
        switch(tab).await;
        page.0.goto(&address).await.unwrap();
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
        std::fs::write(path, page.0.screenshot().await.unwrap()).unwrap();
    }

    // Nothing is saved until the collision is decided.
    page.save().await;
    assert_eq!(get(&app).await.2["name"], "Teapot");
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
    page.click("#row-description [value=yours]").await;
    assert_eq!(page.save().await, "Saved.");
    assert_eq!(
        get(&app).await.2,
        json!({"id": 1, "name": "Teapot, large", "description": both, "stock": 10})
    );
    assert_eq!(page.property("#stock", "value").await, "10");

    // Even a deleted product takes no text with it.
    page.enter("#description", "Last words").await;
    send(&app, "DELETE /products/1", Some("*"), Value::Null).await;
    assert!(page.save().await.contains("deleted"));
    assert_eq!(page.property("#description", "value").await, "Last words");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium"]
async fn a_stale_save_shows_both_versions_and_merges_them() {
    let db = Database::new(Kind::Sqlite, "SELECT 1");
    let app = crate::app(&db.url).await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app.clone()).into_future());
    let (_driver, client) = browser().await;
    // As a task of its own, so that the browser is closed after a failure too.
    let outcome = tokio::spawn(edit_in_two_tabs(Page(client.clone()), app, address)).await;
    client.close().await.unwrap();
    outcome.unwrap();
}
