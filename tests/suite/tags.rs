//! Tags as text and in headers.

use diesel_lock::{Expected, IfMatchError, Tag};

fn if_match(lines: &[&str]) -> Result<Expected, IfMatchError> {
    let lines = lines
        .iter()
        .map(|line| (http::header::IF_MATCH, http::HeaderValue::from_bytes(line.as_bytes()).unwrap()));
    Expected::if_match(&lines.collect())
}

#[test]
fn if_match_is_read_as_rfc_9110_says() {
    let tags = |texts: &[&str]| Ok(Expected::OneOf(texts.iter().map(|text| text.parse().unwrap()).collect()));
    assert_eq!(if_match(&["\"7\""]), tags(&["7"]));
    assert_eq!(if_match(&[" \"7.1\" ,, W/\"8\",\t\"a,b\"", "\"é\", \"9\""]), tags(&["7.1", "9"]));
    assert_eq!(if_match(&[""]), tags(&[]));
    assert_eq!(if_match(&[" * "]), Ok(Expected::Any));
    assert_eq!(if_match(&[]).map_err(IfMatchError::status), Err(http::StatusCode::PRECONDITION_REQUIRED));
    for junk in [
        &["7"][..],
        &["\"7"],
        &["\"7\" \"8\""],
        &["\"7 \""],
        &["w/\"7\""],
        &["*, \"7\""],
        &["*", "\"7\""],
        &["\"7\""; 33],
    ] {
        assert_eq!(
            if_match(junk).map_err(IfMatchError::status),
            Err(http::StatusCode::BAD_REQUEST),
            "{junk:?}"
        );
    }
}

#[test]
fn a_tag_parses_only_from_the_text_that_it_prints() {
    let (mut random, mut parsed) = (fastrand::Rng::with_seed(13), 0);
    for _ in 0..20_000 {
        let text: String = (0..random.usize(..6))
            .filter_map(|_| random.choice(['0', '1', '9', '.', '-', '+', ' ']))
            .collect();
        if let Ok(tag) = text.parse::<Tag>() {
            assert_eq!(if_match(&[tag.etag().to_str().unwrap()]), Ok(Expected::OneOf(vec![tag.clone()])));
            assert_eq!(tag.to_string(), text);
            parsed += 1;
        }
    }
    assert!(parsed > 1_000);
    assert!(Tag::from(7) == 7 && Tag::from(7) != 8 && "7.2".parse::<Tag>().unwrap() != 7);
    assert_eq!(format!("{:?}", Tag::from(7)), "Tag(7)");
    assert!(
        ["", ".", "1.", "01", "+1", "-0", &"1.".repeat(64)].iter().all(|text| text.parse::<Tag>().is_err())
    );
    assert_eq!(
        ("7.2".parse::<Tag>().unwrap().version::<i16>(), Tag::from(70_000).version::<i16>()),
        (Some(7), None)
    );
}
