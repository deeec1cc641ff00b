//! A consumer like that of EZVIZ's SDK: one fetcher, five workers on slices of 101, and a local queue
//! for the part of a slice that fails.
//!
//! `cargo run --example ezviz`, on the broker in `YIZHAN_URL` or else in memory. EZVIZ's platform takes
//! no sends, so with `ezviz://alarms:SECRET@HOST`, `DEVICES_URL` names the broker that stands in for it.

use std::{env, sync::mpsc, time::Duration};

use yizhan::{
    HandlerError, Message, OnError, Outcome, Slice,
    blocking::Client,
    handler::blocking,
    wiring::{Source, Wiring},
};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(serde::Serialize, serde::Deserialize)]
struct Alarm {
    device: u32,
}

fn story(url: &str, devices_url: Option<&str>) -> Result<Vec<String>, HandlerError> {
    let (mq, (say, said)) = (Client::connect(url)?, mpsc::channel());
    let alarms = (1..=250).map(|device| Message::json(&Alarm { device }));
    let devices = devices_url.map(Client::connect).transpose()?;
    devices.as_ref().unwrap_or(&mq).send_batch("alarms", alarms.collect::<Result<Vec<_>, _>>()?)?;

    let say_too = say.clone();
    let store = blocking(move |slice: Slice| {
        for (alarm, delivery) in slice.json::<Alarm>() {
            if alarm.device == 150 {
                slice.fail(delivery, "no such device");
            }
        }
        say.send((slice.len(), format!("a worker took {}", slice.len())))?;
        Ok(Outcome::Ack)
    });
    // Until this returns, the alarm stays unacked, so a crash would not lose it.
    let review = blocking(move |failed: Slice| {
        for alarm in &failed {
            let error = failed.error(alarm).unwrap_or_default();
            say_too.send((1, format!("for review: {}, {error}", alarm.text()?)))?;
        }
        Ok(Outcome::Ack)
    });
    let wiring = Wiring::files()
        .standard([Source::text("wiring.toml", include_str!("wiring.toml"))])
        .load()?
        .batch_handler("store_alarms", store, OnError::local_queue(2000, review));
    let app = mq.wait(wiring.start(&mq))?;

    // Each alarm is taken once, and one is reviewed too.
    let (mut story, mut left) = (Vec::new(), 251);
    while left > 0 {
        let (count, line) = said.recv_timeout(PATIENCE)?;
        left -= count;
        story.push(line);
    }
    mq.wait(app.shutdown(PATIENCE))?;
    mq.close()?;
    story.sort();
    Ok(story)
}

fn main() -> Result<(), HandlerError> {
    let url = env::var("YIZHAN_URL").unwrap_or("memory:".into());
    println!("{}", story(&url, env::var("DEVICES_URL").ok().as_deref())?.join("\n"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use yizhan_engine::{Engine, Opening, disk::MemoryDisk};
    use yizhan_server::{Access, Server};

    use super::story;

    const EXPECTED: [&str; 4] = [
        "a worker took 101",
        "a worker took 101",
        "a worker took 48",
        r#"for review: {"device":150}, no such device"#,
    ];

    #[test]
    fn slices_are_cut_at_101_and_only_the_failed_alarm_is_reviewed() {
        assert_eq!(story("memory:", None).unwrap(), EXPECTED);
    }

    #[test]
    fn the_story_is_the_same_over_ezvizs_protocol() {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let server = runtime.block_on(Server::bind("127.0.0.1:0", Access::LoopbackOnly)).unwrap();
        let (address, local) = (server.address(), tempfile::tempdir().unwrap());
        let engine = Engine::open(MemoryDisk::default(), Opening::Server).unwrap();
        runtime.spawn(server.serve(engine, std::future::pending()));
        let url = format!("ezviz://alarms:any@{address}?tls=false&dir={}", local.path().display());
        assert_eq!(story(&url, Some(&format!("yizhan://{address}"))).unwrap(), EXPECTED);
    }
}
